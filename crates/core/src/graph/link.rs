//! Edges.

use crate::EdgeReport;

/// An edge between two tasks.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub tail: usize,
    pub tail_port: usize,
    pub head: usize,
    pub head_port: usize,
    pub constant: bool,
}

impl Link {
    pub fn report(self) -> EdgeReport {
        let Link { tail, tail_port, head, head_port, .. } = self;
        EdgeReport { tail, tail_port, head, head_port }
    }
}
