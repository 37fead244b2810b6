//! Choosing victims. Every policy gives a `PreemptionPlan` and changes nothing; the engine applies the plan.

mod candidates;
mod evictable;
mod guarantees;
mod known_costs;
mod losses;
mod reprieve;
mod rules;
mod search;
mod selection;
mod sites;
mod tiers;
mod yunikorn;

pub use evictable::{EvictableRoom, RoomBound};
pub use known_costs::KnownCosts;
pub use reprieve::{propose, refine};
pub use rules::{Deserved, Protection, Rules};
pub use yunikorn::YunikornPreemptor;

use crate::arena::{AskId, NodeId};
use crate::placer::Layout;

#[derive(Debug)]
pub struct PreemptionPlan {
    /// Least important first.
    pub victims: Vec<AskId>,
    pub room: KeptRoom,
}

/// How the victims' room is kept for the preemptor until they have left.
#[derive(Debug)]
pub enum KeptRoom {
    /// As in YuniKorn, the preemptor reserves the node, and nothing else may start there.
    WholeNode(NodeId),
    /// Each member is pipelined on its node, and what it does not need stays open to others.
    Amounts(Layout),
}

impl PreemptionPlan {
    /// Where the ask would go; for a gang's member that is not needed, where the first member would.
    pub fn node_of(&self, ask: AskId) -> NodeId {
        match &self.room {
            KeptRoom::WholeNode(node) => *node,
            KeptRoom::Amounts(layout) => layout.iter().find(|it| it.0 == ask).unwrap_or(&layout[0]).1.node,
        }
    }
}
