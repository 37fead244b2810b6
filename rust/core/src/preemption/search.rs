//! The search for victims under `priority` and `reclaim`: take enough for the whole group, then put back all that can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Rules;
use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::{Hold, Placement, Status};
use crate::host::{Answer, Host, Rank};
use crate::nodes::TieBreak;
use crate::placer::{Finder, FreeRoom, Group, Layout, Placer, Scope, Search};
use crate::ranking::{Lack, Plan};
use crate::resources::{ResourceId, Totals};
use crate::state::{Budget, State};
use crate::time::Time;
use crate::transaction::Transaction;

/// What is evicted together: one ask, or the rest of a gang that would fall below its minimum.
type Unit = SmallVec<[AskId; 1]>;

#[derive(Debug)]
pub struct Proposal {
    pub victims: Vec<AskId>,
    pub layout: Layout,
}

/// Lower is taken first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    breaks_budget: bool,
    rank: Rank,
    priority: i32,
    newness: Reverse<(Time, Time, u64)>,
    ask: AskId,
}

/// Lower is better. After the plugins' order, the criteria are kube-scheduler's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    rank: Rank,
    top_priority: Option<i32>,
    priority_sum: i64,
    newness: Option<Reverse<(Time, Time, u64)>>,
    tie_break: TieBreak,
}

/// Victims after which the whole group fits on real nodes, with none to spare.
///
/// `state` must already be without whatever gives way for free.
pub fn propose(placer: &mut Placer, state: &mut State, group: &Group, rules: &Rules) -> Answer<Option<Proposal>> {
    let mut evictor = Evictor { rules, taken: Vec::new(), spent: FxHashMap::default(), options: FxHashMap::default() };
    let Some(layout) = placer.lay_out(state, group, &mut evictor)? else { return Ok(None) };
    let Proposal { victims, layout } = spare_victims(placer, state, group, evictor.taken, layout)?;
    let mut total = Totals::default();
    layout.iter().for_each(|&(ask, _)| total.add(state.asks[ask].charge(), 1));
    let mut trial = Transaction::new(state);
    victims.iter().for_each(|&victim| drop(trial.remove(victim)));
    let reclaims = victims.iter().any(|&victim| rules.is_from_another_leaf(&trial, victim));
    Ok((!reclaims || rules.overdraft(&trial, &total).is_none()).then_some(Proposal { victims, layout }))
}

/// Of victims that a plugin has named, those that are needed; or `None` if they are not enough or would break a gang.
pub fn refine(placer: &mut Placer, state: &mut State, group: &Group, victims: &[AskId]) -> Answer<Option<Proposal>> {
    let units: Vec<Unit> = victims.iter().map(|&victim| smallvec![victim]).collect();
    let layout = lay_out_without(placer, state, group, units.iter())?;
    layout.map(|layout| spare_victims(placer, state, group, units, layout)).transpose()
}

fn spare_victims(
    placer: &mut Placer,
    state: &mut State,
    group: &Group,
    mut units: Vec<Unit>,
    mut layout: Layout,
) -> Answer<Proposal> {
    for place in (0..units.len()).rev() {
        placer.hints = layout.iter().cloned().collect();
        let others = units.iter().enumerate().filter(|&(other, _)| other != place).map(|(_, unit)| unit);
        if let Some(smaller) = lay_out_without(placer, state, group, others)? {
            layout = smaller;
            units.remove(place);
        }
    }
    Ok(Proposal { victims: units.into_iter().flatten().collect(), layout })
}

fn lay_out_without<'a>(
    placer: &mut Placer,
    state: &mut State,
    group: &Group,
    units: impl Iterator<Item = &'a Unit> + Clone,
) -> Answer<Option<Layout>> {
    let mut trial = Transaction::new(state);
    units.clone().flatten().for_each(|&victim| drop(trial.remove(victim)));
    if !units.flatten().all(|&victim| leaves_gang_sound(&trial, victim)) {
        return Ok(None);
    }
    placer.lay_out(&mut trial, group, &mut FreeRoom)
}

fn leaves_gang_sound(state: &State, victim: AskId) -> bool {
    state.asks[victim].status != Status::Running
        || state.app_of(victim).gang.as_ref().is_none_or(|gang| gang.is_sound())
}

struct Evictor<'a> {
    rules: &'a Rules,
    taken: Vec<Unit>,
    /// What `taken` has used of each disruption budget.
    spent: FxHashMap<Name, i64>,
    /// For each signature, the nodes by what they cost when last looked at.
    options: FxHashMap<u64, BinaryHeap<Reverse<(Cost, NodeId)>>>,
}

impl Finder for Evictor<'_> {
    fn restart(&mut self) {
        (self.taken, self.spent, self.options) = Default::default();
    }

    fn find(&mut self, placer: &mut Placer, trial: &mut Transaction, plan: &Plan, scope: Scope) -> Answer<Search> {
        let search = match placer.search(trial, plan, scope)? {
            Err(lack) => match self.clear_a_node(placer.host, trial, plan, scope)? {
                Some(node) => placer.search_node(trial, plan, node)?,
                None => Err(lack),
            },
            found => found,
        };
        let within_quota = search.is_ok() && self.relieve_quotas(placer.host, trial, plan.ask)?;
        Ok(search.and_then(|placement| if within_quota { Ok(placement) } else { Err(Lack::Room) }))
    }
}

impl Evictor<'_> {
    /// Evict work below each queue whose maximum is in the way. A user's limit is never grounds for an eviction.
    fn relieve_quotas(&mut self, host: &mut dyn Host, trial: &mut Transaction, ask: AskId) -> Answer<bool> {
        loop {
            let Some(excess) = trial.excesses(ask).next() else { return Ok(true) };
            let Budget::Queue(top) = excess.budget else { return Ok(false) };
            let apps = trial.queues.subtree(top).into_iter().flat_map(|queue| trial.queues[queue].apps.values());
            let helps = |&&it: &&AskId| {
                trial.asks[it].placement.is_some() && trial.asks[it].charge().get(excess.resource).is_some()
            };
            let work: Vec<_> = apps.flat_map(|&app| &trial.apps[app].asks).filter(helps).copied().collect();
            let is_over = |state: &State| {
                state.excesses(ask).any(|it| (it.budget, it.resource) == (excess.budget, excess.resource))
            };
            for candidate in self.in_order(host, trial, ask, &work)? {
                if is_over(trial)
                    && let Some(unit) = self.take(trial, candidate.ask, &[excess.resource])
                {
                    self.record(trial, unit.into_iter().map(|(victim, _)| victim).collect());
                }
            }
            if is_over(trial) {
                return Ok(false);
            }
        }
    }

    fn clear_a_node(
        &mut self,
        host: &mut dyn Host,
        trial: &mut Transaction,
        plan: &Plan,
        scope: Scope,
    ) -> Answer<Option<NodeId>> {
        let (pinned, serial) = (trial.is_pinned(plan.ask), plan.signature.serial());
        let mut options = match self.options.remove(&serial).filter(|_| !pinned) {
            Some(options) => options,
            None => {
                let mut nodes: Vec<_> = match pinned {
                    true => trial.required_node(plan.ask).into_iter().collect(),
                    false => trial.nodes.open(plan.signature.partition).iter().collect(),
                };
                nodes.retain(|node| scope.is_none_or(|scope| scope.binary_search(node).is_ok()));
                let price =
                    |node| self.victims_on(host, trial, plan, node).map(|it| it.map(|(cost, _)| Reverse((cost, node))));
                nodes.into_iter().map(price).filter_map(Result::transpose).collect::<Answer<_>>()?
            }
        };
        // Earlier members may have changed what a node costs, so the cheapest is priced again before it is used.
        while let Some(Reverse((listed, node))) = options.pop() {
            let Some((cost, units)) = self.victims_on(host, trial, plan, node)? else { continue };
            let is_still_cheapest = cost <= listed;
            options.push(Reverse((cost, node)));
            if is_still_cheapest {
                for unit in units {
                    unit.iter().for_each(|&victim| drop(trial.remove(victim)));
                    self.record(trial, unit);
                }
                self.options.extend((!pinned).then_some((serial, options)));
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    /// Take candidates, least important first; then put back each that can be, most important first.
    fn victims_on(
        &self,
        host: &mut dyn Host,
        state: &mut State,
        plan: &Plan,
        node: NodeId,
    ) -> Answer<Option<(Cost, Vec<Unit>)>> {
        let demand = &plan.signature.demand;
        let candidates = self.in_order(host, state, plan.ask, &state.nodes[node].work)?;
        if candidates.is_empty() || !state.nodes[node].ledger.could_hold(demand) {
            return Ok(None);
        }
        let mut fits =
            |state: &State| Ok(state.nodes[node].ledger.fits(demand) && plan.objection(state, host, node)?.is_none());
        let (mut trial, mut taken) = (Transaction::new(state), Vec::new());
        for candidate in candidates {
            if !self.rules.by_priority_alone && fits(&trial)? {
                break;
            }
            let mut lacking: SmallVec<[_; 4]> = trial.nodes[node].ledger.shortfalls(demand).map(|(it, _)| it).collect();
            if lacking.is_empty() {
                lacking.extend(demand.needs.iter().map(|(resource, _)| resource));
            }
            taken.extend(self.take(&mut trial, candidate.ask, &lacking).map(|unit| (candidate, unit)));
        }
        if !fits(&trial)? {
            return Ok(None);
        }
        let mut victims = Vec::new();
        for (candidate, unit) in taken.into_iter().rev() {
            unit.iter().for_each(|(victim, placement)| trial.place(*victim, placement.clone()));
            if !(leaves_gang_sound(&trial, candidate.ask) && fits(&trial)?) {
                unit.iter().for_each(|&(victim, _)| drop(trial.remove(victim)));
                victims.push((candidate, unit.into_iter().map(|(victim, _)| victim).collect::<Unit>()));
            }
        }
        let priorities =
            || victims.iter().flat_map(|(_, unit)| unit).map(|&victim| trial.asks[victim].options.priority);
        let cost = Cost {
            broken_budgets: victims.iter().filter(|(candidate, _)| candidate.breaks_budget).count(),
            rank: victims.iter().map(|(candidate, _)| candidate.rank.clone()).max().flatten(),
            top_priority: priorities().max(),
            priority_sum: priorities().map(|priority| i64::from(priority) - i64::from(i32::MIN)).sum(),
            newness: victims
                .iter()
                .map(|(candidate, _)| (candidate.priority, candidate.newness))
                .max()
                .map(|(_, it)| it),
            tie_break: trial.nodes.tie_break(node),
        };
        Ok(Some((cost, victims.into_iter().rev().map(|(_, unit)| unit).collect())))
    }

    /// Remove a victim on trial, with the rest of its gang if need be, and say where each was.
    fn take(
        &self,
        trial: &mut Transaction,
        victim: AskId,
        lacking: &[ResourceId],
    ) -> Option<SmallVec<[(AskId, Placement); 1]>> {
        if trial.asks[victim].placement.is_none() || !self.rules.is_borrowed(trial, victim, lacking.iter().copied()) {
            return None;
        }
        let mut unit = smallvec![(victim, trial.remove(victim))];
        if !leaves_gang_sound(trial, victim) {
            let mut rest = trial.by_arrival(&trial.app_of(victim).asks);
            rest.retain(|&it| {
                trial.asks[it].status == Status::Running && trial.asks[it].hold() == Some(Hold::Allocated)
            });
            if !rest.iter().all(|&member| self.rules.may_take(trial, member)) {
                unit.into_iter().for_each(|(victim, placement)| trial.place(victim, placement));
                return None;
            }
            unit.extend(rest.into_iter().map(|member| (member, trial.remove(member))));
        }
        Some(unit)
    }

    fn record(&mut self, state: &State, unit: Unit) {
        for budget in unit.iter().flat_map(|&victim| state.asks[victim].options.budgets.iter().flat_map(|it| it.iter()))
        {
            *self.spent.entry(budget.clone()).or_default() += 1;
        }
        self.taken.push(unit);
    }

    /// Those of `work` that may be taken, least important first.
    fn in_order(&self, host: &mut dyn Host, state: &State, ask: AskId, work: &[AskId]) -> Answer<Vec<Candidate>> {
        let candidate = |&id: &AskId| {
            let rank = if state.pipeline.orders_victims { host.order_victim(state, ask, id)? } else { None };
            let victim = &state.asks[id];
            let started = victim.placement.as_ref().map_or(state.now, |placement| placement.since);
            let newness = Reverse((started, victim.created, victim.arrival));
            Ok(Candidate { breaks_budget: false, rank, priority: victim.options.priority, newness, ask: id })
        };
        let mut candidates =
            work.iter().filter(|&&it| self.rules.may_take(state, it)).map(candidate).collect::<Answer<Vec<_>>>()?;
        candidates.sort_unstable();
        if state.disruption_budgets.is_empty() {
            return Ok(candidates);
        }
        // Kubernetes spends a budget on the most important first.
        if self.rules.by_priority_alone {
            candidates.reverse();
        }
        let mut spent = self.spent.clone();
        for candidate in &mut candidates {
            for budget in state.asks[candidate.ask].options.budgets.iter().flat_map(|budgets| budgets.iter()) {
                let spent = spent.entry(budget.clone()).or_default();
                *spent += 1;
                candidate.breaks_budget |=
                    state.disruption_budgets.get(budget).is_some_and(|allowed| *spent > *allowed);
            }
        }
        candidates.sort_unstable();
        Ok(candidates)
    }
}
