//! The one owner of the state. Each file here is one group of calls, or one step of the cycle.

mod apps;
mod asks;
mod backfill;
mod configure;
mod cycle;
#[path = "claims.rs"]
mod earmarks;
mod evicting;
mod explain;
mod explain_nodes;
mod explain_remedies;
mod gangs;
mod holding;
mod nodes;
mod placeholders;
mod placing;
mod releases;
mod remedies;
mod reporting;
mod reservations;
mod retrying;
mod timers;
mod waiting;
mod waking;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use apps::Destination;
pub use asks::{AskSpec, Running};
pub use explain::{Blocker, BlockerKind, Cause, Verdict};
pub use nodes::{NodeSpec, NodeUpdate};

use crate::arena::{AppId, AskId, NodeId, SecondaryMap};
use crate::ask::{Demand, SharedDemand, Size};
use crate::backlog::Backlog;
use crate::error::Discrepancy;
use crate::interner::Interner;
use crate::ordered_queue::OrderedQueue;
use crate::output::Output;
use crate::ranking::Ranker;
pub use crate::ranking::{Breakdown, Stats};
use crate::resources::ResourceId;
use crate::state::State;
use crate::{Error, Name};
use timers::Timers;
use waiting::Waiting;

/// The passes of a cycle. An earlier one goes first whenever it has an ask that may act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    Nominated,
    Replacement,
    Normal,
}

impl Pass {
    const ALL: [Self; 3] = [Self::Nominated, Self::Replacement, Self::Normal];
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Trust no signature and keep no ranking.
    pub full_scan: bool,
    /// Report events as well as decisions.
    pub events: bool,
    /// `None` follows the size of the cluster.
    pub cache_cells: Option<usize>,
}

/// An id with the arrival that tells whether its slot still holds the same ask.
type AskRef = (AskId, u64);

#[derive(Default)]
pub struct Engine {
    state: State,
    ranker: Ranker,
    backlogs: [Backlog; Pass::ALL.len()],
    waiting: SecondaryMap<AskId, Waiting>,
    timers: Timers,
    demands: Interner<Demand>,
    /// Pending asks that plugins have yet to sign.
    unsigned: VecDeque<AskRef>,
    /// Pending asks that need a timer if they outlast this instant. Most do not.
    untimed: Vec<AskRef>,
    stale_apps: OrderedQueue<AppId>,
    /// For each size that found no node, the resource to watch.
    scarcest: FxHashMap<(u64, bool), ResourceId>,
    earmarks: earmarks::Earmarks,
    backfill: backfill::Backfill,
    /// Gangs that have become whole, or are no longer.
    regrouped: BTreeSet<AppId>,
    /// Work that took its room back after a loss; see `Rules::find_borrowers`.
    protected_from_reclaim: BTreeSet<AskId>,
    victims_changed: bool,
    /// A filter has stopped an eviction, and may say otherwise by the next call.
    victims_are_filtered: bool,
    replanned_cells: usize,
    holds_are_paused: bool,
    /// While its work is being ended.
    departing_node: Option<NodeId>,
    /// Dominant shares are fractions of the cluster.
    capacity_changed: bool,
    /// A plugin has invalidated all that it said, its signatures included.
    must_sign_again: bool,
    /// Releases that await confirmation, by ticket.
    unconfirmed: BTreeMap<u64, AskId>,
    serial: u64,
    reports_events: bool,
    output: Vec<Output>,
    to_unreserve: Vec<Name>,
    dropped_asks: Vec<AskId>,
}

impl Engine {
    /// An engine without partitions; `configure` it first.
    pub fn new(options: Options) -> Self {
        let ranker = Ranker::new(options.full_scan, options.cache_cells);
        Self { ranker, reports_events: options.events, ..Self::default() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn is_full_scan(&self) -> bool {
        self.ranker.is_full_scan()
    }

    pub fn resource(&mut self, name: &str) -> Result<ResourceId, Error> {
        if let Some(known) = self.state.names.get(name) {
            return Ok(known);
        }
        self.state.queues.invalidate_order();
        Arc::make_mut(&mut self.state.names).intern(name)
    }

    pub fn demand(&mut self, size: Size) -> SharedDemand {
        self.demands.intern(Demand::new(size))
    }

    /// The decisions and events since the last call, in order.
    pub fn take_output(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.output)
    }

    /// The keys of the asks that have left their nodes since the last call, if the pipeline `has_reserve_hooks`.
    pub fn take_to_unreserve(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.to_unreserve)
    }

    /// The slots that have been vacated since the last call, so that the host can let go of what it keeps for them.
    pub fn drain_dropped_asks(&mut self) -> impl Iterator<Item = AskId> + '_ {
        self.dropped_asks.drain(..)
    }

    pub fn stats(&self) -> Stats {
        self.ranker.stats()
    }

    /// Recompute every total and index from the asks.
    pub fn audit(&self) -> Result<(), Discrepancy> {
        self.state.audit()?;
        self.ranker.audit(&self.state)?;
        self.backlogs.iter().try_for_each(|backlog| backlog.audit(&self.state))?;
        self.audit_waiting()?;
        self.audit_releases()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn ask_ref(&self, ask: AskId) -> AskRef {
        (ask, self.state.asks[ask].arrival)
    }

    fn still_there(&self, (ask, arrival): AskRef) -> bool {
        self.state.asks.get(ask).is_some_and(|ask| ask.arrival == arrival)
    }
}
