//! From a [`Description`](crate::Description) to a checked graph. Only [`Plan::probe`] opens a file.

mod catalogue;
mod findings;
mod fusion;
mod inspect;
mod link;
mod placement;
mod plan;
mod tasks;
mod topology;

pub(crate) use self::link::Link;
pub use self::placement::Placement;
pub use self::plan::Plan;
pub use self::tasks::Graph;
pub(crate) use self::tasks::{Load, Unit, Wiring, Work};
pub(crate) use catalogue::RUNTIME_TYPES;
