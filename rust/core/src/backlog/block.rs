//! Why an ask could not act, who shares its fate, and what would change that.

use crate::Name;
use crate::arena::{AccountId, AppId, AskId, NodeId, PartitionId};
use crate::resources::ResourceId;
use crate::state::Budget;

/// The asks of a leaf that are blocked whenever this one is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// Those of the same signature that are as free to reserve a node.
    Signature {
        serial: u64,
        may_reserve: bool,
    },
    /// Those of the same size that are charged to the account.
    Account {
        account: AccountId,
        demand: u64,
    },
    /// Those whose applications wait for a slot of this budget.
    Slot(Budget),
    TaskGroup(AppId, Name),
    Alone(AskId),
}

/// What to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// An open node has room. The resource is the one that is checked first.
    Room(PartitionId, ResourceId),
    /// A node opens that could hold the ask if it were empty.
    Capacity(PartitionId, ResourceId),
    Headroom(Budget, ResourceId),
    Slot(Budget),
    FreePlaceholder(AppId),
    Node(NodeId),
    NewNode,
    AnyNode,
    Anything,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub fate: Fate,
    pub watch: Watch,
}

impl Watch {
    pub(super) fn resource(self) -> Option<ResourceId> {
        match self {
            Self::Room(_, resource) | Self::Capacity(_, resource) | Self::Headroom(_, resource) => Some(resource),
            _ => None,
        }
    }
}
