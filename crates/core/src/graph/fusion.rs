//! The rewrite that lets neighbours pass data in a cheaper form, such as a spectrum that one would
//! transform back and the next transform again. Every node stays, with its own timers.

use super::tasks::{Graph, Unit, Work};
use crate::Fusion;

impl Graph {
    /// Fuses the nodes whose neighbours, all of them, understand the same form.
    pub fn fuse(&mut self) {
        let role = |(unit, _): &(Unit, _)| match &unit.work {
            Work::Node(node, _) => node.fusion(),
            Work::Load(..) => None,
        };
        let mut roles: Vec<_> = self.tasks.iter().map(role).collect();
        let mut edges = vec![Vec::new(); roles.len()];
        for link in &self.links {
            [link.tail, link.head].into_iter().for_each(|end| edges[end].push(link));
        }
        let mut unsettled: Vec<_> = self.links.iter().collect();
        while let Some(link) = unsettled.pop() {
            let gives = roles[link.tail].filter(|role| !matches!(role, Fusion::Takes(_)));
            // A constant input, such as a geometry, is not of the stream that has the form.
            let takes =
                roles[link.head].filter(|role| !matches!(role, Fusion::Gives(_)) && !link.constant);
            if gives.map(Fusion::form) != takes.map(Fusion::form) {
                for (end, _) in
                    [(link.tail, gives), (link.head, takes)].iter().filter(|e| e.1.is_some())
                {
                    roles[*end] = None;
                    unsettled.extend(&edges[*end]);
                }
            }
        }
        for ((unit, _), role) in self.tasks.iter_mut().zip(roles) {
            if let (Work::Node(node, _), Some(role)) = (&mut unit.work, role) {
                node.fuse();
                unit.fused = Some(role.form());
            }
        }
    }
}
