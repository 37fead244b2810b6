//! The per-node arithmetic of the built-in policies.

mod fgd;
mod simd;
mod usage;

pub use fgd::{Fgd, Typical};
pub(crate) use simd::SimdBuffers;
pub use usage::{Dimension, Strategy};

use crate::arena::NodeId;
use crate::ask::Demand;
use crate::devices::{Device, Picks};
use crate::nodes::{Ledger, Nodes};
use crate::resources::ResourceId;

/// What a kernel reads of a node: a row of the columns, or a snapshot's ledger.
pub trait NodeAmounts {
    fn capacity(&self, resource: ResourceId) -> i64;
    fn room(&self, resource: ResourceId) -> i64;
    fn nominal(&self, resource: ResourceId) -> i64;
    fn devices(&self) -> &[Device];
}

impl NodeAmounts for Ledger {
    fn capacity(&self, resource: ResourceId) -> i64 {
        if resource == ResourceId::DEVICE {
            self.allocatable().or_zero(resource)
        } else {
            self.capacity.or_zero(resource)
        }
    }

    fn room(&self, resource: ResourceId) -> i64 {
        self.room(resource)
    }

    fn nominal(&self, resource: ResourceId) -> i64 {
        self.nominal(resource)
    }

    fn devices(&self) -> &[Device] {
        &self.devices
    }
}

impl NodeAmounts for (&Nodes, NodeId) {
    fn capacity(&self, resource: ResourceId) -> i64 {
        self.0.capacity().get(resource, self.1)
    }

    fn room(&self, resource: ResourceId) -> i64 {
        self.0.room().get(resource, self.1)
    }

    fn nominal(&self, resource: ResourceId) -> i64 {
        self.0.nominal().get(resource, self.1)
    }

    fn devices(&self) -> &[Device] {
        &self.0[self.1].ledger.devices
    }
}

#[derive(Clone, Debug)]
pub enum Kernel {
    Allocated { dimensions: Vec<Dimension>, strategy: Strategy },
    Balanced { dimensions: Vec<Dimension>, improvement: bool },
    BestFit,
    Fgd(Fgd),
}

impl Kernel {
    /// Whether it has no opinion on an ask of this size.
    pub fn skips(&self, demand: &Demand) -> bool {
        matches!(self, Self::Balanced { dimensions, .. } if dimensions.iter().all(|it| it.asked(demand) == 0))
    }

    /// From 0 to 100.
    pub fn score(&self, demand: &Demand, node: &impl NodeAmounts) -> i64 {
        match self {
            Self::Allocated { dimensions, strategy } => usage::allocated(dimensions, strategy, demand, node),
            Self::Balanced { dimensions, improvement } => usage::balanced(dimensions, *improvement, demand, node),
            Self::BestFit => usage::best_fit(demand, node),
            Self::Fgd(fgd) => fgd.best(demand, node).0,
        }
    }

    pub fn choose_devices(&self, demand: &Demand, node: &impl NodeAmounts) -> Option<Picks> {
        match self {
            Self::Fgd(fgd) => Some(fgd.best(demand, node).1),
            _ => None,
        }
    }
}
