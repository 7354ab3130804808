//! What runs can share, one after another or at the same time.

use std::sync::Arc;

use crate::component_cache::ComponentCache;
use crate::derived::DerivedCache;
use crate::threads::Threads;
use crate::{Context, Outputs};

/// Worker threads and [reusable](crate::Registration::reusable) components, kept between runs.
///
/// Clones share them. Use one only with the types of one [`Registry`](crate::Registry).
#[derive(Clone, Default)]
pub struct Resources {
    pub(crate) threads: Arc<Threads>,
    pub(crate) components: Arc<ComponentCache>,
    pub(crate) derived: Arc<DerivedCache>,
}

impl Resources {
    /// Like [`Context::writing`], on these threads.
    pub fn with_context<R>(
        &self,
        threads: usize,
        outputs: Arc<Outputs>,
        work: impl FnOnce(&Context) -> R,
    ) -> R {
        Context::on_threads(&self.threads, threads, outputs, work)
    }
}
