//! What the engine is configured with. Every dialect sets these same switches.

use crate::Name;
use crate::resources::{Amounts, ResourceId};
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AppOrder {
    #[default]
    Fifo,
    Fair,
    /// The lowest dominant share of the cluster first.
    Drf,
    /// Asks go by their own priority and age, whichever application they belong to.
    ByAsk,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueuePreemption {
    #[default]
    Allowed,
    /// Asks inside take no victims outside.
    Fence,
    /// Nothing inside is a victim.
    Disabled,
}

#[derive(Clone, Debug)]
pub struct QueueSettings {
    pub guaranteed: Amounts,
    pub max: Amounts,
    pub max_applications: Option<u64>,
    pub app_order: AppOrder,
    pub priority_first: bool,
    pub priority_offset: i32,
    pub priority_fence: bool,
    pub preemption: QueuePreemption,
    pub preemption_delay: Time,
    /// Whether an ask may evict work of lower priority in its own leaf.
    pub preempt_within: bool,
    /// Whether work that has opted out of eviction keeps even the room that it borrows.
    pub allows_opt_out: bool,
    /// How long work runs before it may be a victim.
    pub min_runtime: Time,
    /// Its part of what its siblings leave, under `Shares::Weighted`.
    pub weight: f64,
    /// What it is entitled to under `Shares::Weighted`, where that is stated rather than worked out.
    pub deserved: Amounts,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            guaranteed: Amounts::default(),
            max: Amounts::default(),
            max_applications: None,
            app_order: AppOrder::Fifo,
            priority_first: true,
            priority_offset: 0,
            priority_fence: false,
            preemption: QueuePreemption::Allowed,
            preemption_delay: Time::seconds(30),
            preempt_within: false,
            allows_opt_out: false,
            min_runtime: Time::ZERO,
            weight: 1.0,
            deserved: Amounts::default(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Limit {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub max: Amounts,
    pub max_applications: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct QueueConfig {
    pub path: Name,
    pub leaf: bool,
    pub settings: QueueSettings,
    pub limits: Vec<Limit>,
    pub children: Vec<QueueConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeOrderKind {
    #[default]
    Fair,
    Binpacking,
    Registration,
}

/// The order that settles ties between nodes.
#[derive(Clone, Debug)]
pub struct NodeOrder {
    pub kind: NodeOrderKind,
    pub weights: Vec<(ResourceId, f64)>,
}

impl Default for NodeOrder {
    fn default() -> Self {
        Self { kind: NodeOrderKind::Fair, weights: vec![(ResourceId::CPU, 1.0), (ResourceId::MEMORY, 1.0)] }
    }
}

#[derive(Clone, Debug)]
pub struct PartitionConfig {
    pub name: Name,
    pub root: QueueConfig,
    pub node_order: NodeOrder,
    pub preempt: bool,
}

/// What becomes of an old ask that fits nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reservations {
    #[default]
    None,
    /// It keeps one node to itself.
    Node,
    /// Room is held for it or its whole gang, and any ask may wait on room that is being released.
    Hold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preemption {
    #[default]
    None,
    Yunikorn,
    /// kube-scheduler's.
    Priority,
    Reclaim,
}

/// What orders sibling queues, and what `Preemption::Reclaim` takes a queue to be entitled to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shares {
    /// Siblings are ordered by use against their guarantee, and each is entitled to its guarantee.
    #[default]
    Guarantee,
    /// Siblings are ordered by dominant share against their weight, and each is entitled to what it deserves.
    Weighted,
}

#[derive(Clone, Debug, Default)]
pub struct Switches {
    pub reservations: Reservations,
    pub preemption: Preemption,
    /// Under `Preemption::Reclaim`, whether an ask also evicts lower priorities in its leaf and in borrowing leaves.
    pub priority_across: bool,
    /// Whether a disruption budget forbids evictions beyond it, and is not only a preference.
    pub strict_budgets: bool,
    /// How long past its grace leaving work still counts as room to wait for; `None` is for ever.
    pub release_timeout: Option<Time>,
    /// How long an idle application lives; `None` is until it is removed.
    pub idle_timeout: Option<Time>,
    pub reject_empty_asks: bool,
    /// Whether the root's `max` is the capacity of all nodes, so that an overcommitted node uses up others' quota.
    pub cluster_quota: bool,
    /// Whether the owner runs a cycle at every deadline. Retries that must fail can then be skipped without changing
    /// any decision.
    pub punctual: bool,
    /// How old an ask must be for room to be held.
    pub hold_after: Time,
    /// Once a head's wait is this long, the holds of the jobs behind it may fill this fraction of the nodes.
    pub extra_holds_after: Time,
    pub hold_share: f64,
    pub shares: Shares,
    /// If given, past use counts towards a queue's share, fading at this rate.
    pub half_life: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub partitions: Vec<PartitionConfig>,
    pub switches: Switches,
}
