//! moorage's engine: queues pick the ask, a ranking picks the node, the ledger commits.
//!
//! It is a state machine with one owner. It has no clock, I/O or threads, and no decision depends on hash order.

pub mod app;
pub mod arena;
pub mod ask;
mod backlog;
pub mod claims;
pub mod config;
pub mod devices;
pub mod engine;
pub mod error;
mod forecast;
pub mod gang;
pub mod host;
mod interner;
pub mod kernels;
pub mod kube;
pub mod nodes;
mod ordered_queue;
pub mod output;
mod placer;
mod preemption;
pub mod queues;
mod ranking;
pub mod resources;
pub mod state;
pub mod time;
pub mod topology;
mod transaction;

/// The ids and types that nearly every part of the engine uses.
mod prelude {
    pub use crate::arena::{
        AccountId, AppId, AskId, Id, JobId, NodeId, PartitionId, PluginId, ProfileId, QueueId, SecondaryMap,
    };
    pub use crate::ask::{Ask, Demand, LedgerState, Placement, Status};
    pub use crate::host::{Answer, Host};
    pub use crate::resources::{Amounts, ResourceId, Totals};
    pub use crate::state::State;
    pub use crate::time::Time;
    pub use crate::{Error, Name};
}

pub use engine::Engine;
pub use error::Error;

/// An id, key or label. A short one needs no allocation, and a long one is shared rather than copied.
pub type Name = smol_str::SmolStr;
