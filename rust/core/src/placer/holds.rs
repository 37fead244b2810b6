//! Choosing the nodes on which room is held for an old ask or gang.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use multiversion::multiversion;
use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::{FilterKey, Finder, Placer, Scope, Search};
use crate::devices::{self, Device, Picks};
use crate::nodes::{Ledger, Nodes};
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::transaction::Transaction;

/// Forecasting when a node will have room sorts its work, so it is done only for the nodes that lack the least.
const NODES_TO_FORECAST: usize = 32;

/// Packs members onto as few nodes as it can, since a limited share of them may be held.
#[derive(Default)]
pub struct HoldFinder<'a> {
    /// The nodes of an earlier hold that expired, which are tried last.
    last_held_nodes: &'a [NodeId],
    max_nodes: usize,
    /// Ignore quotas and others' earmarks, to learn whether the group could ever fit.
    is_hypothetical: bool,
    /// Each node in use, as it will be when only the held room is left on it.
    used: Vec<(NodeId, Ledger)>,
    /// The nodes still to try, best last.
    options: FxHashMap<FilterKey, Vec<NodeId>>,
    pub ran_out_of_share: bool,
}

impl<'a> HoldFinder<'a> {
    pub fn new(last_held_nodes: &'a [NodeId], max_nodes: usize) -> Self {
        Self { last_held_nodes, max_nodes, ..Self::default() }
    }

    /// A finder that lays a group out as if all nodes were empty.
    pub fn hypothetical() -> Self {
        Self { max_nodes: usize::MAX, is_hypothetical: true, ..Self::default() }
    }

    pub fn nodes_used(&self) -> usize {
        self.used.len()
    }

    /// Best last: those that will have room soonest, among those that lack the least now.
    fn ranked(&self, state: &State, demand: &Demand, mut usable: Vec<NodeId>, is_gang: bool) -> Vec<NodeId> {
        let (nodes, missing) = (&state.nodes, missing(&state.nodes, demand, &usable));
        // A lone ask nearly always takes one of the first, so the others are left in no order.
        let sorted = if is_gang { usable.len() } else { 2 * NODES_TO_FORECAST };
        let (mut first, mut cutoff) = (BinaryHeap::new(), f64::MAX);
        for (&node, missing) in usable.iter().zip(missing) {
            if missing > cutoff {
                continue;
            }
            let option = (self.last_held_nodes.contains(&node), OrderedFloat(missing), nodes.tie_break(node), node);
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
        first[..nearest].sort_by_cached_key(|&(avoided, _, _, node)| {
            (avoided, when(state, node, Time::LIMIT, |ledger| ledger.fits(demand)).unwrap_or(Time::LIMIT))
        });
        usable.extend(first.into_iter().rev().map(|(_, _, _, node)| node));
        usable
    }

    fn take(&mut self, state: &State, demand: &Demand, place: usize) -> Placement {
        let (node, ledger) = &mut self.used[place];
        let devices = emptiest_that_fit(&state.nodes[*node].ledger.devices, &ledger.devices, demand);
        ledger.add(demand, &devices, LedgerState::Allocated, 1);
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
    fn restart(&mut self) {
        self.used.clear();
        self.options.clear();
    }

    fn find(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        let (demand, mut retry_on, pinned) = (&attempt.signature.demand, RetryOn::Room, trial.is_pinned(attempt.ask));
        if !self.is_hypothetical && trial.first_excess(attempt.ask).is_some() {
            placer.blocked_by_quota = true;
            return Ok(Err(retry_on));
        }
        for place in (0..self.used.len()).rev().take(NODES_TO_FORECAST) {
            let (node, ledger) = &self.used[place];
            let allowed = placer.may_use(*node, scope) && (!pinned || trial.required_node(attempt.ask) == Some(*node));
            if allowed && ledger.fits(demand) && placer.objection(trial, attempt, *node)?.is_none() {
                return Ok(Ok(self.take(trial, demand, place)));
            }
        }
        let cached = placer.filter_key.as_ref().and_then(|filter_key| self.options.remove(filter_key));
        let mut options = cached.unwrap_or_else(|| {
            self.ranked(
                trial,
                demand,
                placer.usable_nodes(trial, attempt, scope),
                trial.app_of(attempt.ask).gang.is_some(),
            )
        });
        while let Some(node) = options.pop() {
            let ledger = &trial.nodes[node].ledger;
            let is_ours = ledger.earmarks > 0 && self.used.iter().any(|&(used, _)| used == node);
            if is_ours || !ledger.fits_when_empty(demand) {
                continue;
            }
            if (ledger.earmarks > 0 && !self.is_hypothetical) || self.used.len() == self.max_nodes {
                self.ran_out_of_share = true;
                continue;
            }
            if let Some(objection) = placer.objection(trial, attempt, node)? {
                retry_on = retry_on.max(objection);
                continue;
            }
            self.used.push((node, ledger.emptied()));
            self.options.extend(placer.filter_key.clone().map(|filter_key| (filter_key, options)));
            return Ok(Ok(self.take(trial, demand, self.used.len() - 1)));
        }
        Ok(Err(retry_on))
    }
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
    let mut picks: Picks = (0..).zip(then).filter(|(_, it)| it.fits(&demand.gpu)).map(|(index, _)| index).collect();
    picks.sort_by_key(|&index| Reverse(now[usize::from(index)].free_share()));
    picks.truncate(demand.gpu.count.into());
    picks.sort_unstable();
    picks
}

/// When a node's ledger will first be `ready`, as its work ends. Work that gave no duration ends at `unknown`.
fn when(state: &State, node: NodeId, unknown: Time, ready: impl Fn(&Ledger) -> bool) -> Option<Time> {
    let end = |&id: &AskId| match (state.asks[id].ledger_state()?, state.asks[id].expected_end()) {
        (LedgerState::Releasing, _) => Some((state.now, id)),
        (LedgerState::Allocated | LedgerState::Occupied, end) => Some((end.unwrap_or(unknown).max(state.now), id)),
        _ => None,
    };
    let mut ends: Vec<_> = state.nodes[node].work.iter().filter_map(end).collect();
    ends.sort_unstable();
    let (mut ledger, mut time) = (state.nodes[node].ledger.clone(), state.now);
    for (end, ask) in ends {
        if ready(&ledger) {
            break;
        }
        state.add_to(&mut ledger, ask, -1);
        time = end;
    }
    ready(&ledger).then_some(time)
}

/// The earliest that the room held on a node can be free. Work that gave no duration might end at any moment.
pub fn expected_start(state: &State, node: NodeId) -> Time {
    let held = state.work_on(node, LedgerState::Held);
    when(state, node, state.now, |ledger| all_fit(state, ledger, &held)).unwrap_or(state.now)
}

pub fn held_room_is_free(state: &State, node: NodeId) -> bool {
    all_fit(state, &state.nodes[node].ledger, &state.work_on(node, LedgerState::Held))
}

/// Whether the asks that a ledger holds room for could all start on it.
fn all_fit(state: &State, ledger: &Ledger, held: &[AskId]) -> bool {
    let mut ledger = ledger.clone();
    held.iter().for_each(|&ask| state.add_to(&mut ledger, ask, -1));
    held.iter().map(|&ask| &state.asks[ask].demand).all(|demand| {
        let fits = ledger.fits(demand);
        ledger.add(demand, &devices::pick(&ledger.devices, &demand.gpu), LedgerState::Allocated, 1);
        fits
    })
}
