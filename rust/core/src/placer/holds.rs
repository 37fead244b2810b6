//! Choosing the nodes on which room is held for an old ask or gang.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use multiversion::multiversion;
use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::{FilterKey, Finder, Placer, Scope, Search};
use crate::devices::{self, Device, Picks};
use crate::forecast::{end_of, when, when_it_fits};
use crate::nodes::{Ledger, NodeSet, Nodes};
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::transaction::Transaction;

/// Forecasting when a node will have room sorts its work, so it is done only for the nodes that lack the least.
const NODES_TO_FORECAST: usize = 32;

/// Which nodes a hold may take.
#[derive(Default)]
pub struct HoldLimits<'a> {
    pub max_nodes: usize,
    /// The nodes on which another's hold gives way.
    pub yielding: NodeSet,
    /// The nodes of an earlier hold that expired, which are tried last.
    pub avoided: &'a [NodeId],
}

impl HoldLimits<'_> {
    /// Whether the node has no earmark but a hold that gives way.
    pub fn may_displace(&self, state: &State, node: NodeId) -> bool {
        self.yielding.contains(node) && state.nodes[node].ledger.pipelined.is_zero()
    }
}

/// Which of a node's room is counted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Room {
    /// What is free by this time. Of such nodes the busiest is taken, which leaves the idle ones to other work.
    FreeBy(Time),
    /// All of it, however long its work runs. Of such nodes the one nearest to having room is taken.
    All,
}

/// A node in use, with its ledger for each kind of `Room` that the finder counts on.
struct Used {
    node: NodeId,
    ledgers: Vec<Ledger>,
}

/// Packs members onto as few nodes as it can. It does not look at quotas.
pub struct HoldFinder<'a> {
    /// Each member takes the first kind of room in which it finds a place.
    rooms: &'a [Room],
    /// `None` ignores others' earmarks, to learn whether the group could ever fit.
    limits: Option<&'a HoldLimits<'a>>,
    used: Vec<Used>,
    used_nodes: NodeSet,
    /// The nodes still to try, best last.
    options: FxHashMap<(FilterKey, Room), Vec<NodeId>>,
    /// Whether another's earmark, or the limit on nodes, kept a member off a node.
    pub met_other_holds: bool,
}

impl<'a> HoldFinder<'a> {
    pub fn new(rooms: &'a [Room], limits: &'a HoldLimits) -> Self {
        Self { rooms, limits: Some(limits), ..Self::hypothetical() }
    }

    /// A finder that lays a group out as if all nodes were empty.
    pub fn hypothetical() -> Self {
        let (used, used_nodes, options) = Default::default();
        Self { rooms: &[Room::All], limits: None, used, used_nodes, options, met_other_holds: false }
    }

    fn find_in(
        &mut self,
        room: usize,
        placer: &mut Placer,
        trial: &State,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Option<Placement>> {
        let (demand, pinned) = (&attempt.signature.demand, trial.is_pinned(attempt.ask));
        for place in (0..self.used.len()).rev().take(NODES_TO_FORECAST) {
            let Used { node, ledgers } = &self.used[place];
            let allowed = placer.may_use(*node, scope) && (!pinned || trial.required_node(attempt.ask) == Some(*node));
            if allowed && ledgers[room].fits(demand) && placer.objection(trial, attempt, *node)?.is_none() {
                return Ok(Some(self.take(trial, demand, place, room)));
            }
        }
        let key = placer.filter_key.clone().map(|filter_key| (filter_key, self.rooms[room]));
        let mut options = key.as_ref().and_then(|key| self.options.remove(key)).unwrap_or_else(|| {
            let usable = placer.usable_nodes(trial, attempt, scope);
            match self.rooms[room] {
                Room::FreeBy(time) => busiest_last(trial, demand, usable, time),
                Room::All => self.nearest_last(trial, demand, usable, trial.app_of(attempt.ask).gang.is_some()),
            }
        });
        let mut found = None;
        while let Some(node) = options.pop() {
            // A search that fails walks every node, so the cheap tests go first.
            if self.used_nodes.contains(node)
                || demand.needs.iter().any(|(it, amount)| trial.nodes.capacity().get(it, node) < amount)
                || (self.met_other_holds && !self.may_take(trial, node))
                || !trial.nodes[node].ledger.fits_when_empty(demand)
            {
                continue;
            }
            if !self.may_take(trial, node) {
                self.met_other_holds = true;
            } else if let Some(objection) = placer.objection(trial, attempt, node)? {
                // This member may find another node, and a later one fail without looking at this node again.
                placer.retry_on = placer.retry_on.max(objection);
            } else {
                let ledgers = self.rooms.iter().map(|&room| ledger_with(trial, node, room)).collect();
                self.used.push(Used { node, ledgers });
                self.used_nodes.set(node, true);
                found = Some(self.take(trial, demand, self.used.len() - 1, room));
                break;
            }
        }
        self.options.extend(key.map(|key| (key, options)));
        Ok(found)
    }

    fn may_take(&self, state: &State, node: NodeId) -> bool {
        self.limits.is_none_or(|limits| {
            let is_unclaimed = state.nodes[node].ledger.earmarks == 0 || limits.may_displace(state, node);
            is_unclaimed && self.used.len() < limits.max_nodes
        })
    }

    /// Best last: those that will have room soonest, among those that lack the least now.
    fn nearest_last(&self, state: &State, demand: &Demand, mut usable: Vec<NodeId>, is_gang: bool) -> Vec<NodeId> {
        let (nodes, missing) = (&state.nodes, missing(&state.nodes, demand, &usable));
        let avoided = self.limits.map_or(&[][..], |limits| limits.avoided);
        // A lone ask nearly always takes one of the first, so the others are left in no order.
        let sorted = if is_gang { usable.len() } else { 2 * NODES_TO_FORECAST };
        let (mut first, mut cutoff) = (BinaryHeap::new(), f64::MAX);
        for (&node, missing) in usable.iter().zip(missing) {
            if missing > cutoff {
                continue;
            }
            let option = (avoided.contains(&node), OrderedFloat(missing), nodes.tie_break(node), node);
            if first.len() < sorted {
                first.push(option);
            } else if let Some(mut worst) = first.peek_mut().filter(|worst| option < **worst) {
                *worst = option;
            }
            if let Some(&(false, OrderedFloat(most), ..)) = first.peek().filter(|_| first.len() == sorted) {
                cutoff = most;
            }
        }
        if first.len() < sorted || first.len() == usable.len() {
            usable.clear();
        }
        let mut first = first.into_sorted_vec();
        let nearest = first.len().min(NODES_TO_FORECAST);
        first[..nearest].sort_by_cached_key(|&(avoided, _, _, node)| (avoided, when_it_fits(state, node, demand)));
        usable.extend(first.into_iter().rev().map(|(_, _, _, node)| node));
        usable
    }

    fn take(&mut self, state: &State, demand: &Demand, place: usize, room: usize) -> Placement {
        let Used { node, ledgers } = &mut self.used[place];
        let devices = emptiest_that_fit(&state.nodes[*node].ledger.devices, &ledgers[room].devices, demand);
        ledgers.iter_mut().for_each(|ledger| ledger.add(demand, &devices, LedgerState::Allocated, 1));
        Placement {
            node: *node,
            devices,
            claims: Default::default(),
            ledger_state: LedgerState::Held,
            since: state.now,
        }
    }
}

impl Finder for HoldFinder<'_> {
    fn ledger_at_best(&self, state: &State, node: NodeId) -> Option<Ledger> {
        let &[room @ Room::FreeBy(_)] = self.rooms else { return None };
        Some(ledger_with(state, node, room))
    }

    fn restart(&mut self) {
        self.used.clear();
        self.used_nodes = NodeSet::default();
        self.options.clear();
    }

    fn find(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        for room in 0..self.rooms.len() {
            if let Some(placement) = self.find_in(room, placer, trial, attempt, scope)? {
                return Ok(Ok(placement));
            }
        }
        // What filters objected to is in `placer.retry_on` already.
        Ok(Err(RetryOn::Room))
    }
}

/// A copy of the node's ledger in which that room is free, and nothing is held.
fn ledger_with(state: &State, node: NodeId, room: Room) -> Ledger {
    let Room::FreeBy(time) = room else { return state.nodes[node].ledger.emptied() };
    let mut ledger = state.ledger_without(node, &[LedgerState::Held]);
    let has_ended = |&&ask: &&AskId| end_of(state, ask, Time::LIMIT).is_some_and(|end| end <= time);
    state.nodes[node].work.iter().filter(has_ended).for_each(|&ask| state.add_to(&mut ledger, ask, -1));
    ledger
}

/// The nodes that have room by `time`. The last is the one that has it latest, and that no other hold has.
fn busiest_last(state: &State, demand: &Demand, usable: Vec<NodeId>, time: Time) -> Vec<NodeId> {
    let fits_from = |node: NodeId| {
        let ledger = &state.nodes[node].ledger;
        if ledger.fits(demand) {
            return Some(state.now);
        }
        let is_freed = |&ask: &AskId| end_of(state, ask, Time::LIMIT).is_none_or(|end| end <= time);
        state.nodes[node].work.iter().any(is_freed).then_some(())?;
        when(state, node, state.ledger_without(node, &[LedgerState::Held]), Time::LIMIT, |it| it.fits(demand))
    };
    let option = |node| {
        let (from, is_unheld) = (fits_from(node).filter(|&from| from <= time)?, state.nodes[node].ledger.earmarks == 0);
        Some((is_unheld, from, Reverse(state.nodes.tie_break(node)), node))
    };
    let mut options: Vec<_> = usable.into_iter().filter_map(option).collect();
    options.sort_unstable();
    options.into_iter().map(|(.., node)| node).collect()
}

/// For each of `usable`, the fractions of `demand` that it lacks now, summed. Infinite for a node that is too small.
fn missing(nodes: &Nodes, demand: &Demand, usable: &[NodeId]) -> impl Iterator<Item = f64> {
    #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn add(sums: &mut [f64], capacity: &[i64], room: &[i64], amount: i64) {
        for ((sum, &capacity), &room) in sums.iter_mut().zip(capacity).zip(room) {
            let lacking = if room < amount { 1.0 - room as f64 / amount as f64 } else { 0.0 };
            *sum += if capacity < amount { f64::INFINITY } else { lacking };
        }
    }
    let mut sums = vec![0.0; nodes.slots()];
    for (resource, amount) in demand.needs.iter() {
        let capacity = nodes.capacity().column(resource);
        sums.truncate(capacity.len());
        add(&mut sums, capacity, nodes.room().column(resource), amount);
    }
    usable.iter().map(move |node| sums.get(node.index()).copied().unwrap_or(f64::INFINITY))
}

/// Of the devices that will fit `then`, those with the most free `now`.
fn emptiest_that_fit(now: &[Device], then: &[Device], demand: &Demand) -> Picks {
    devices::first_by(then, &demand.gpu, |index| Reverse(now[index].free_share())).unwrap_or_default()
}
