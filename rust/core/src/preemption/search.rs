//! The search for victims under `priority` and `reclaim`: for each member, the node that is cheapest to clear.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::candidates::{Candidate, Cost, Loss, Spent, in_order, in_the_way, lacking};
use super::pricing::{Price, Pricer, is_running};
use super::reprieve::{VictimSet, breaks_no_gang};
use super::{KnownCosts, RoomBound, Rules};
use crate::kube::Departure;
use crate::placer::{FilterKey, Finder, Placer, Scope, Search};
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::state::{Excess, Quota};
use crate::transaction::Transaction;

/// Candidates that were taken on trial, in that order.
type Taken = Vec<(Candidate, VictimSet)>;

/// The nodes, by what clearing each cost when it was last priced.
type NodeCosts = BinaryHeap<Reverse<(Cost, NodeId)>>;

pub(super) struct VictimFinder<'a> {
    rules: &'a Rules,
    /// `None` under a full scan.
    bound: Option<&'a RoomBound<'a>>,
    known: &'a mut KnownCosts,
    pub taken: Vec<VictimSet>,
    spent: Spent,
    /// For each signature, the clock of the nodes' changes when the scope last had no free room for it.
    full_at: FxHashMap<u64, u64>,
    by_filter_key: FxHashMap<FilterKey, NodeCosts>,
}

impl Finder for VictimFinder<'_> {
    fn restart(&mut self) {
        (self.taken, self.spent, self.full_at, self.by_filter_key) = Default::default();
    }

    fn find(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        let search = match self.search_free_room(placer, trial, attempt, scope)? {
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
    pub fn new(rules: &'a Rules, bound: Option<&'a RoomBound<'a>>, known: &'a mut KnownCosts) -> Self {
        let (taken, spent, full_at, by_filter_key) = Default::default();
        Self { rules, bound, known, taken, spent, full_at, by_filter_key }
    }

    /// No ranking is kept for a topology domain, so after one failure only its nodes that have changed are searched.
    fn search_free_room(
        &mut self,
        placer: &mut Placer,
        state: &State,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        let (serial, changes) = (attempt.signature.serial(), state.nodes.changes());
        let is_ordinary = !state.is_pinned(attempt.ask) && state.nominated_node(attempt.ask).is_none();
        let Some(scope) = scope.filter(|_| is_ordinary && self.bound.is_some()) else {
            return placer.search(state, attempt, scope);
        };
        let changed = self.full_at.get(&serial).map(|&clock| {
            let mut nodes: Vec<_> = changes.since(clock).filter(|node| scope.binary_search(node).is_ok()).collect();
            nodes.sort_unstable();
            nodes
        });
        let search = placer.search(state, attempt, Some(changed.as_deref().unwrap_or(scope)))?;
        self.full_at.extend((search == Err(RetryOn::Room)).then_some((serial, changes.clock())));
        Ok(search)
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
            for candidate in in_order((self.rules, &self.spent), host, trial, ask, &work)? {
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
            None => {
                let mut known = std::mem::take(self.known);
                let options = self.price_nodes(placer, trial, attempt, scope, &mut known);
                *self.known = known;
                options?
            }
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
        known: &mut KnownCosts,
    ) -> Answer<NodeCosts> {
        let (signature, mut nodes) = (&attempt.signature, placer.usable_nodes(state, attempt, scope));
        if let Some(bound) = self.bound.filter(|_| !state.is_pinned(attempt.ask)) {
            let mut possible = bound.nodes_for(state, signature.partition, &signature.demand);
            placer.ranker.drop_known_refusals(state, signature, &mut possible);
            let departure = |ask: AskId| match self.rules.might_remove(state, ask) {
                true => Departure::of_victim(state, &state.asks[ask]),
                false => Departure::Never,
            };
            let before = possible.count();
            signature.keep_possible(state, &departure, &mut possible);
            if possible.count() < before {
                placer.retry_on = placer.retry_on.max(RetryOn::NodeChange);
            }
            nodes.retain(|&node| possible.contains(node));
        }
        let may_use_ledger = self.bound.is_some() && !placer.host.has_predicate();
        let is_static = attempt.has_only_static_filters(state);
        let (mut pricer, mut options) = (Pricer::new(self.rules), Vec::with_capacity(nodes.len()));
        let mut table = may_use_ledger.then(|| known.table(state, self.rules, attempt.ask, &self.spent)).flatten();
        for node in nodes {
            if !(may_use_ledger && (is_static || attempt.admits_whatever_leaves(state, node))) {
                options.extend(self.victims_on(placer, state, attempt, node)?.map(|(cost, _)| Reverse((cost, node))));
                continue;
            }
            let cached = table.as_ref().and_then(|table| table.get(state, node));
            let is_cached = cached.is_some();
            let price = match cached {
                Some(cost) => cost.map_or(Price::CannotBeCleared, Price::Known),
                None => {
                    let work = &state.nodes[node].work;
                    let candidates = in_order((self.rules, &self.spent), placer.host, state, attempt.ask, work)?;
                    pricer.price(state, &signature.demand, node, &candidates)
                }
            };
            let objection = match price {
                Price::CannotBeCleared => None,
                _ => placer.objection(state, attempt, node)?,
            };
            placer.retry_on = placer.retry_on.max(objection.unwrap_or(RetryOn::Room));
            let cost = match price {
                Price::Known(cost) => Some(cost),
                Price::CannotBeCleared => None,
                Price::Unknown if objection.is_some() => continue,
                Price::Unknown => self.victims_on(placer, state, attempt, node)?.map(|(cost, _)| cost),
            };
            if let Some(table) = table.as_mut().filter(|_| !is_cached) {
                table.insert(state, node, cost.clone());
            }
            options.extend(cost.filter(|_| objection.is_none()).map(|cost| Reverse((cost, node))));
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
        let mut candidates =
            in_order((self.rules, &self.spent), placer.host, state, attempt.ask, &state.nodes[node].work)?;
        if candidates.is_empty() || !state.nodes[node].ledger.fits_when_empty(demand) {
            return Ok(None);
        }
        let mut fits = |state: &State| {
            let has_room = state.nodes[node].ledger.fits(demand);
            let objection = if has_room { placer.objection(state, attempt, node)? } else { Some(RetryOn::Room) };
            placer.retry_on = placer.retry_on.max(objection.unwrap_or(RetryOn::Room));
            Ok(objection.is_none())
        };
        loop {
            let (mut trial, mut taken, mut passed_over) = (Transaction::new(state), Taken::new(), Vec::new());
            for candidate in &candidates {
                if !self.rules.by_priority_alone && fits(&trial)? {
                    break;
                }
                let lacking = lacking(&trial.nodes[node].ledger, demand);
                match self.take(&mut trial, candidate.ask, &lacking) {
                    Some(set) => taken.push((candidate.clone(), set)),
                    None => passed_over.push(candidate.ask),
                }
            }
            if fits(&trial)? {
                let needed = reprieve(&mut trial, taken, fits)?;
                let losses = needed.iter().map(|(it, set)| (it, Loss::of(&trial, set.iter().map(|&(ask, _)| ask))));
                return Ok(Some((Cost::new(&trial, node, losses), needed)));
            }
            let Some(small) = in_the_way(self.rules, &trial, taken.iter().map(|(it, _)| it), &passed_over) else {
                return Ok(None);
            };
            let kind = |ask: AskId| (trial.leaf_of(ask), trial.asks[ask].demand.serial());
            candidates.retain(|it| it < small || kind(it.ask) != kind(small.ask));
        }
    }

    /// Remove a victim on trial, with the rest of its gang if need be.
    fn take(&self, trial: &mut Transaction, victim: AskId, lacking: &[ResourceId]) -> Option<VictimSet> {
        if trial.asks[victim].placement.is_none() || !self.rules.is_borrowed(trial, victim, lacking, None) {
            return None;
        }
        let mut set: VictimSet = smallvec![(victim, trial.remove(victim))];
        if !breaks_no_gang(trial, victim) {
            let mut rest = trial.by_arrival(&trial.app_of(victim).asks);
            rest.retain(|&it| is_running(trial, it));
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
