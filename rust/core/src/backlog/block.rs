//! Why an ask could not act, who shares its fate, and what would change that.

use smallvec::{SmallVec, smallvec};

use crate::Name;
use crate::arena::{AccountId, AppId, AskId, NodeId, PartitionId};
use crate::ranking::RetryOn;
use crate::resources::ResourceId;
use crate::state::Quota;

/// All that decides what an ordinary ask can do in its leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceKey {
    pub signature: u64,
    pub may_reserve: bool,
    /// Its priority, if it may preempt.
    pub preempts_at: Option<i32>,
}

/// The asks of a leaf that are blocked whenever this one is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BlockKey {
    /// Those that are alike, and whose applications first need a slot of this budget, or of none.
    Shared(EquivalenceKey, Option<Quota>),
    /// Those of the same size that are charged to the account.
    Account {
        account: AccountId,
        demand: u64,
    },
    /// Those whose applications wait for a slot of this budget.
    Slot(Quota),
    TaskGroup(AppId, Name),
    /// Those that are alike and have room held. A change to its own node wakes each one directly.
    Held(EquivalenceKey),
    Gang(AppId),
    Singleton(AskId),
}

/// What to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RequeueEvent {
    /// An open node has room. The resource is the one that is checked first.
    Room(PartitionId, ResourceId),
    /// A node opens that could hold the ask if it were empty.
    Capacity(PartitionId, ResourceId),
    Headroom(Quota, ResourceId),
    Slot(Quota),
    FreePlaceholder(AppId),
    Node(NodeId),
    /// A node is added, changed, undrained or no longer reserved.
    NodeOpened,
    /// Any room or quota is freed.
    Freed,
    /// A claim is given up, so that another ask may have room held.
    HoldEnded,
    /// The average node shrinks, so that the ask is large enough to have room held.
    Smaller(PartitionId),
    /// Preemption may find what it did not.
    Victims,
    /// Its gang gains a member, which wakes it directly.
    NewMember,
    AnyNode,
    Anything,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub block_key: BlockKey,
    /// Any of these opens it.
    pub watches: SmallVec<[RequeueEvent; 3]>,
}

impl Block {
    pub fn new(block_key: BlockKey, watch: RequeueEvent) -> Self {
        Self { block_key, watches: smallvec![watch] }
    }

    /// A further search for the ask has failed with `retry_on`.
    pub fn widen(&mut self, ask: AskId, retry_on: RetryOn) {
        self.single_out(ask, retry_on);
        match retry_on {
            RetryOn::Room => (),
            RetryOn::NodeChange => self.watches.push(RequeueEvent::AnyNode),
            RetryOn::Anything => self.watches.push(RequeueEvent::Anything),
        }
    }

    /// What an unsigned hook has refused one ask says nothing about those like it.
    pub fn single_out(&mut self, ask: AskId, retry_on: RetryOn) {
        if retry_on == RetryOn::Anything && matches!(self.block_key, BlockKey::Shared(..)) {
            self.block_key = BlockKey::Singleton(ask);
        }
    }
}

impl RequeueEvent {
    pub(super) fn resource(self) -> Option<ResourceId> {
        match self {
            Self::Room(_, resource) | Self::Capacity(_, resource) | Self::Headroom(_, resource) => Some(resource),
            _ => None,
        }
    }
}
