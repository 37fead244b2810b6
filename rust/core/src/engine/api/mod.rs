//! The calls with which a resource manager reports what has happened.

mod apps;
mod asks;
mod claims;
mod configure;
mod idle_queues;
mod nodes;
mod releases;
mod resource_names;
mod topology;
mod updates;

pub use apps::Destination;
pub(super) use apps::Ended;
pub use asks::{AskSpec, Running};
pub use nodes::{NodeSpec, NodeUpdate};
pub(super) use resource_names::NamesInUse;
pub use updates::AskUpdate;
