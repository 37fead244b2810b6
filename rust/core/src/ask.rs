//! An ask, from the time it waits to the time its allocation ends.

use std::cmp::Reverse;

use crate::Name;
use crate::arena::{AppId, AskId, NodeId, ProfileId};
use crate::devices::{Gpu, Picks};
use crate::host::Rank;
use crate::interner::Interned;
use crate::output::Termination;
use crate::resources::{Amounts, ResourceId};
use crate::time::Time;

/// The size of an ask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Demand {
    /// As stated, zeros included.
    pub resources: Amounts,
    pub gpu: Gpu,
    /// The positive amounts, with shares of devices as `ResourceId::DEVICE`. This is what ledgers add up.
    pub charge: Amounts,
}

impl Demand {
    pub fn new(resources: Amounts, gpu: Gpu) -> Self {
        let stated = resources.iter().chain([(ResourceId::DEVICE, gpu.total_share())]);
        let charge = stated.filter(|&(_, amount)| amount > 0).collect();
        Self { resources, gpu, charge }
    }

    pub fn is_nothing(&self) -> bool {
        self.charge.is_empty() && self.gpu.count == 0
    }

    /// Whether this could take over the room, devices included, that `other` holds.
    pub fn is_within(&self, other: &Self) -> bool {
        self.charge.iter().all(|(resource, amount)| amount <= other.charge.or_zero(resource))
            && (self.gpu.count == 0
                || (self.gpu.count <= other.gpu.count
                    && self.gpu.share <= other.gpu.share
                    && (self.gpu.memory <= other.gpu.memory || other.gpu.share == crate::devices::WHOLE)))
    }
}

pub type SharedDemand = Interned<Demand>;

/// What a resource manager says of an ask besides its key, application and size.
#[derive(Clone, Debug, Default)]
pub struct AskOptions {
    pub priority: i32,
    pub duration: Option<Time>,
    pub task_group: Option<Name>,
    pub required_node: Option<Name>,
    pub placeholder: bool,
    pub allow_preempt_self: bool,
    pub allow_preempt_other: bool,
    pub originator: bool,
}

/// How work counts in its node's ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Allocated,
    /// Still allocated, and about to end.
    Releasing,
    /// Not allocated yet: it waits for room that is being released.
    Pipelined,
    /// Another scheduler's.
    Occupied,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub node: NodeId,
    pub devices: Picks,
    pub hold: Hold,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    /// It has its place, and starts once the release of this placeholder is confirmed.
    Replacing(AskId),
    Running,
    /// The scheduler asked for its release; `ticket` orders the releases that await confirmation.
    Leaving {
        termination: Termination,
        ticket: u64,
        successor: Option<AskId>,
    },
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub key: Name,
    /// `None` for another scheduler's work.
    pub app: Option<AppId>,
    pub demand: SharedDemand,
    pub options: AskOptions,
    pub profile: ProfileId,
    pub created: Time,
    /// The order of arrival, never reused.
    pub arrival: u64,
    pub rank: Rank,
    pub status: Status,
    pub placement: Option<Placement>,
    /// The node that is kept for it while it waits.
    pub reservation: Option<NodeId>,
    pub(crate) place_in_node: u32,
    pub(crate) place_in_app: u32,
}

/// Lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskKey {
    rank: Rank,
    priority: Reverse<i32>,
    created: Time,
    arrival: u64,
}

impl Ask {
    pub fn order(&self) -> AskKey {
        let priority = Reverse(self.options.priority);
        AskKey { rank: self.rank.clone(), priority, created: self.created, arrival: self.arrival }
    }

    pub fn owner(&self) -> AppId {
        self.app.expect("only our own asks wait, are charged or are evicted")
    }

    pub fn charge(&self) -> &Amounts {
        &self.demand.charge
    }

    pub fn node(&self) -> Option<NodeId> {
        self.placement.as_ref().map(|placement| placement.node)
    }

    /// Whether its application and queues are charged for it.
    pub fn is_held(&self) -> bool {
        matches!(self.status, Status::Running | Status::Leaving { .. })
    }

    pub fn is_preempted(&self) -> bool {
        matches!(self.status, Status::Leaving { termination: Termination::Preempted, .. })
    }
}
