//! The search for victims under `priority` and `reclaim`: for each member, the node that is cheapest to clear.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Rules;
use super::reprieve::{VictimSet, breaks_no_gang};
use crate::host::Rank;
use crate::nodes::TieBreak;
use crate::placer::{FilterKey, Finder, Placer, Scope, Search};
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::state::{Excess, Quota};
use crate::transaction::Transaction;

/// Newer work sorts first: by start, then by creation, then by arrival.
type Newness = Reverse<(Time, Time, u64)>;

/// Lower is taken first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    breaks_budget: bool,
    rank: Rank,
    priority: i32,
    newness: Newness,
    ask: AskId,
}

/// Lower is better. After the plugins' order, the criteria are kube-scheduler's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    rank: Rank,
    top_priority: Option<i32>,
    priority_sum: i64,
    newness: Option<Newness>,
    tie_break: TieBreak,
}

/// Candidates that were taken on trial, in that order.
type Taken = Vec<(Candidate, VictimSet)>;

/// The nodes, by what clearing each cost when it was last priced.
type NodeCosts = BinaryHeap<Reverse<(Cost, NodeId)>>;

pub(super) struct VictimFinder<'a> {
    rules: &'a Rules,
    pub taken: Vec<VictimSet>,
    /// What `taken` has used of each disruption budget.
    spent: FxHashMap<Name, i64>,
    by_filter_key: FxHashMap<FilterKey, NodeCosts>,
}

impl Finder for VictimFinder<'_> {
    fn restart(&mut self) {
        *self = Self::new(self.rules);
    }

    fn find(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        let search = match placer.search(trial, attempt, scope)? {
            Err(retry_on) => match self.clear_a_node(placer, trial, attempt, scope)? {
                Some(node) => placer.search_node(trial, attempt, node)?,
                None => Err(retry_on),
            },
            found => found,
        };
        let is_over_quota = search.is_ok() && !self.relieve_quotas(placer.host, trial, attempt.ask)?;
        Ok(if is_over_quota { Err(RetryOn::Room) } else { search })
    }
}

impl<'a> VictimFinder<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, taken: Vec::new(), spent: FxHashMap::default(), by_filter_key: FxHashMap::default() }
    }

    /// Evict work below each queue whose maximum is in the way. A user's limit is never grounds for an eviction.
    fn relieve_quotas(&mut self, host: &mut dyn Host, trial: &mut Transaction, ask: AskId) -> Answer<bool> {
        loop {
            let Some(Excess { quota, resource, .. }) = trial.first_excess(ask) else { return Ok(true) };
            let Quota::Queue(top) = quota else { return Ok(false) };
            let apps =
                trial.queues.subtree(top).into_iter().flat_map(|queue| trial.queues[queue].allocated_apps.values());
            let mut work: Vec<_> = apps.flat_map(|&app| &trial.apps[app].asks).copied().collect();
            work.retain(|&it| trial.asks[it].placement.is_some() && trial.asks[it].charge().get(resource).is_some());
            let is_over = |state: &State| state.excesses(ask).any(|it| (it.quota, it.resource) == (quota, resource));
            for candidate in self.in_order(host, trial, ask, &work)? {
                if is_over(trial)
                    && let Some(set) = self.take(trial, candidate.ask, &[resource])
                {
                    self.record(trial, set);
                }
            }
            if is_over(trial) {
                return Ok(false);
            }
        }
    }

    fn clear_a_node(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Option<NodeId>> {
        let mut options = match placer.filter_key.as_ref().and_then(|filter_key| self.by_filter_key.remove(filter_key))
        {
            Some(options) => options,
            None => self.price_nodes(placer, trial, attempt, scope)?,
        };
        // Earlier members may have changed what a node costs, so the cheapest is priced again before it is used.
        while let Some(Reverse((listed, node))) = options.pop() {
            let Some((cost, taken)) = self.victims_on(placer, trial, attempt, node)? else { continue };
            let is_still_cheapest = cost <= listed;
            options.push(Reverse((cost, node)));
            if is_still_cheapest {
                for (_, set) in taken {
                    trial.remove_all(set.iter().map(|&(victim, _)| victim));
                    self.record(trial, set);
                }
                self.by_filter_key.extend(placer.filter_key.clone().map(|filter_key| (filter_key, options)));
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    fn price_nodes(
        &self,
        placer: &mut Placer,
        state: &mut State,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<NodeCosts> {
        let nodes = placer.usable_nodes(state, attempt, scope);
        let mut options = Vec::with_capacity(nodes.len());
        for node in nodes {
            let victims = self.victims_on(placer, state, attempt, node)?;
            options.extend(victims.map(|(cost, _)| Reverse((cost, node))));
        }
        Ok(options.into())
    }

    /// Take candidates, least important first; then put back each that can be, most important first.
    fn victims_on(
        &self,
        placer: &mut Placer,
        state: &mut State,
        attempt: &Attempt,
        node: NodeId,
    ) -> Answer<Option<(Cost, Taken)>> {
        let demand = &attempt.signature.demand;
        let mut candidates = self.in_order(placer.host, state, attempt.ask, &state.nodes[node].work)?;
        if candidates.is_empty() || !state.nodes[node].ledger.fits_when_empty(demand) {
            return Ok(None);
        }
        let mut fits = |state: &State| {
            let has_room = state.nodes[node].ledger.fits(demand);
            let objection = if has_room { attempt.objection(state, placer.host, node)? } else { Some(RetryOn::Room) };
            placer.retry_on = placer.retry_on.max(objection.unwrap_or(RetryOn::Room));
            Ok(objection.is_none())
        };
        loop {
            let (mut trial, mut taken, mut passed_over) = (Transaction::new(state), Taken::new(), Vec::new());
            for candidate in &candidates {
                if !self.rules.by_priority_alone && fits(&trial)? {
                    break;
                }
                let lacking = lacking_on(&trial, attempt, node);
                match self.take(&mut trial, candidate.ask, &lacking) {
                    Some(set) => taken.push((candidate.clone(), set)),
                    None => passed_over.push(candidate.ask),
                }
            }
            if fits(&trial)? {
                let needed = reprieve(&mut trial, taken, fits)?;
                return Ok(Some((cost_of(&trial, node, &needed), needed)));
            }
            // A small victim may have used up its leaf's borrowing where a larger one would have been enough.
            let Some(small) = self.in_the_way(&trial, &taken, &passed_over) else { return Ok(None) };
            let kind = |ask: AskId| (trial.leaf_of(ask), trial.asks[ask].demand.serial());
            candidates.retain(|it| it < small || kind(it.ask) != kind(small.ask));
        }
    }

    /// The last victim taken from a leaf before its work of another size had to be passed over.
    fn in_the_way<'t>(&self, state: &State, taken: &'t Taken, passed_over: &[AskId]) -> Option<&'t Candidate> {
        let is_there = |&&ask: &&AskId| state.asks[ask].placement.is_some() && self.rules.is_reclaimed(state, ask);
        passed_over.iter().filter(is_there).find_map(|&other| {
            let (last, _) = taken.iter().rfind(|(it, _)| state.leaf_of(it.ask) == state.leaf_of(other))?;
            (state.asks[last.ask].demand != state.asks[other].demand).then_some(last)
        })
    }

    /// Remove a victim on trial, with the rest of its gang if need be.
    fn take(&self, trial: &mut Transaction, victim: AskId, lacking: &[ResourceId]) -> Option<VictimSet> {
        if trial.asks[victim].placement.is_none() || !self.rules.is_borrowed(trial, victim, lacking) {
            return None;
        }
        let mut set: VictimSet = smallvec![(victim, trial.remove(victim))];
        if !breaks_no_gang(trial, victim) {
            let mut rest = trial.by_arrival(&trial.app_of(victim).asks);
            rest.retain(|&it| {
                (trial.asks[it].status, trial.asks[it].ledger_state())
                    == (Status::Running, Some(LedgerState::Allocated))
            });
            if !rest.iter().all(|&member| self.rules.may_take(trial, member)) {
                trial.place_all(&set);
                return None;
            }
            set.extend(rest.into_iter().rev().map(|member| (member, trial.remove(member))));
        }
        Some(set)
    }

    fn record(&mut self, state: &State, set: VictimSet) {
        for budget in set.iter().flat_map(|&(victim, _)| state.asks[victim].options.disruption_budgets()) {
            *self.spent.entry(budget.clone()).or_default() += 1;
        }
        self.taken.push(set);
    }

    /// Those of `work` that may be taken, least important first.
    fn in_order(&self, host: &mut dyn Host, state: &State, ask: AskId, work: &[AskId]) -> Answer<Vec<Candidate>> {
        let mut candidates = Vec::new();
        for &id in work.iter().filter(|&&id| self.rules.may_take(state, id)) {
            let rank = if state.pipeline.orders_victims { host.order_victim(state, ask, id)? } else { None };
            let victim = &state.asks[id];
            let started = victim.placement.as_ref().map_or(state.now, |placement| placement.since);
            let (priority, newness) = (victim.options.priority, Reverse((started, victim.created, victim.arrival)));
            candidates.push(Candidate { breaks_budget: false, rank, priority, newness, ask: id });
        }
        candidates.sort_unstable();
        if !state.disruption_budgets.is_empty() {
            self.spend_budgets(state, &mut candidates);
            candidates.sort_unstable();
        }
        Ok(candidates)
    }

    /// Mark those of the sorted candidates for which a budget has nothing left.
    fn spend_budgets(&self, state: &State, candidates: &mut [Candidate]) {
        // Kubernetes spends a budget on the most important first.
        if self.rules.by_priority_alone {
            candidates.reverse();
        }
        let mut spent = self.spent.clone();
        for candidate in candidates {
            for budget in state.asks[candidate.ask].options.disruption_budgets() {
                let spent = spent.entry(budget.clone()).or_default();
                *spent += 1;
                candidate.breaks_budget |= state.disruption_budgets.get(budget).is_some_and(|left| *spent > *left);
            }
        }
    }
}

/// What the ask is short of on a node. If only a filter refuses, that may be anything it wants.
fn lacking_on(state: &State, attempt: &Attempt, node: NodeId) -> SmallVec<[ResourceId; 4]> {
    let demand = &attempt.signature.demand;
    let short: SmallVec<_> = state.nodes[node].ledger.shortfalls(demand).map(|(resource, _)| resource).collect();
    if short.is_empty() { demand.needs.iter().map(|(resource, _)| resource).collect() } else { short }
}

/// Put back each victim that the ask fits beside, most important first. Returns the others.
fn reprieve(trial: &mut Transaction, taken: Taken, mut fits: impl FnMut(&State) -> Answer<bool>) -> Answer<Taken> {
    let mut needed = Taken::new();
    for (candidate, set) in taken.into_iter().rev() {
        trial.place_all(&set);
        if !(breaks_no_gang(trial, candidate.ask) && fits(trial)?) {
            trial.remove_all(set.iter().map(|&(victim, _)| victim));
            needed.push((candidate, set));
        }
    }
    needed.reverse();
    Ok(needed)
}

fn cost_of(state: &State, node: NodeId, taken: &Taken) -> Cost {
    let candidates = || taken.iter().map(|(candidate, _)| candidate);
    let priorities = || taken.iter().flat_map(|(_, set)| set).map(|&(victim, _)| state.asks[victim].options.priority);
    Cost {
        broken_budgets: candidates().filter(|candidate| candidate.breaks_budget).count(),
        rank: candidates().map(|candidate| candidate.rank.clone()).max().flatten(),
        top_priority: priorities().max(),
        priority_sum: priorities().map(|priority| i64::from(priority) - i64::from(i32::MIN)).sum(),
        newness: candidates().max_by_key(|it| (it.priority, it.newness)).map(|candidate| candidate.newness),
        tie_break: state.nodes.tie_break(node),
    }
}
