//! The order in which victims are taken, and how the victims on different nodes compare.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Rules;
use crate::host::Rank;
use crate::nodes::TieBreak;
use crate::prelude::*;

/// Newer work sorts first: by start, then by creation, then by arrival.
type Newness = Reverse<(Time, Time, u64)>;

/// How much of each disruption budget a preemption plan has used so far.
pub(super) type Spent = FxHashMap<Name, i64>;

/// Lower is taken first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    breaks_budget: bool,
    rank: Rank,
    priority: i32,
    newness: Newness,
    pub ask: AskId,
}

/// The highest and the sum of some victims' priorities. In the sum, each is offset so as not to be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Loss {
    top_priority: Option<i32>,
    priority_sum: i64,
}

impl Loss {
    pub fn of(state: &State, victims: impl IntoIterator<Item = AskId>) -> Self {
        let one = |priority| Self { top_priority: Some(priority), priority_sum: i64::from(priority) + (1 << 31) };
        victims.into_iter().map(|victim| one(state.asks[victim].options.priority)).fold(Self::default(), Self::plus)
    }

    fn plus(self, other: Self) -> Self {
        let priority_sum = self.priority_sum + other.priority_sum;
        Self { top_priority: self.top_priority.max(other.top_priority), priority_sum }
    }
}

/// What clearing a node costs. Lower is better. After the plugins' order, the criteria are kube-scheduler's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    broken_budgets: usize,
    rank: Rank,
    loss: Loss,
    newness: Option<Newness>,
    tie_break: TieBreak,
}

impl Cost {
    /// Each victim comes with the loss of all that leaves with it.
    pub fn new<'a>(state: &State, node: NodeId, victims: impl Iterator<Item = (&'a Candidate, Loss)>) -> Self {
        let (mut broken_budgets, mut rank, mut loss, mut top) = (0, &None, Loss::default(), None);
        for (victim, its_loss) in victims {
            broken_budgets += usize::from(victim.breaks_budget);
            (rank, loss) = (rank.max(&victim.rank), loss.plus(its_loss));
            top = top.max(Some((victim.priority, victim.newness)));
        }
        let newness = top.map(|(_, newness)| newness);
        Self { broken_budgets, rank: rank.clone(), loss, newness, tie_break: state.nodes.tie_break(node) }
    }

    /// The same victims' cost, with the node's place in ties as it is now.
    pub fn on(self, state: &State, node: NodeId) -> Self {
        Self { tie_break: state.nodes.tie_break(node), ..self }
    }
}

/// Those of `work` that `ask` may take, least important first.
pub(super) fn in_order(
    (rules, spent): (&Rules, &Spent),
    host: &mut dyn Host,
    state: &State,
    ask: AskId,
    work: &[AskId],
) -> Answer<Vec<Candidate>> {
    let (mut candidates, mut has_budgets) = (Vec::with_capacity(work.len()), false);
    for &id in work.iter().filter(|&&id| rules.may_take(state, id)) {
        let rank = if state.pipeline.orders_victims { host.order_victim(state, ask, id)? } else { None };
        let victim = &state.asks[id];
        let started = victim.placement.as_ref().map_or(state.now, |placement| placement.since);
        let (priority, newness) = (victim.options.priority, Reverse((started, victim.created, victim.arrival)));
        has_budgets |= !victim.options.disruption_budgets().is_empty();
        candidates.push(Candidate { breaks_budget: false, rank, priority, newness, ask: id });
    }
    candidates.sort_unstable();
    if has_budgets && mark_broken_budgets(rules, spent, state, &mut candidates) {
        candidates.sort_by_key(|candidate| candidate.breaks_budget);
    }
    Ok(candidates)
}

/// Mark those of the sorted candidates for which a budget has nothing left. Returns whether there are any.
fn mark_broken_budgets(rules: &Rules, spent: &Spent, state: &State, candidates: &mut [Candidate]) -> bool {
    let mut left = FxHashMap::<&Name, i64>::with_capacity_and_hasher(candidates.len(), Default::default());
    let mut spend = |candidate: &mut Candidate| {
        for budget in state.asks[candidate.ask].options.disruption_budgets() {
            let allowed = || state.disruption_budgets.get(budget).map(|it| it - spent.get(budget).unwrap_or(&0));
            let left = left.entry(budget).or_insert_with(|| allowed().unwrap_or(i64::MAX));
            *left = left.saturating_sub(1);
            candidate.breaks_budget |= *left < 0;
        }
    };
    // Kubernetes spends a budget on the most important first.
    match rules.by_priority_alone {
        true => candidates.iter_mut().rev().for_each(&mut spend),
        false => candidates.iter_mut().for_each(&mut spend),
    }
    candidates.iter().any(|candidate| candidate.breaks_budget)
}

/// What an ask is short of on a node. If only a filter refuses, that may be anything it wants.
pub(super) fn lacking(ledger: &crate::nodes::Ledger, demand: &Demand) -> SmallVec<[ResourceId; 4]> {
    let short: SmallVec<_> = ledger.shortfalls(demand).map(|(resource, _)| resource).collect();
    if short.is_empty() { demand.needs.iter().map(|(resource, _)| resource).collect() } else { short }
}

/// The last victim taken from a leaf before its work of another size had to be passed over.
///
/// That victim may have used up its leaf's borrowing where a larger one would have been enough.
pub(super) fn in_the_way<'a>(
    rules: &Rules,
    state: &State,
    taken: impl DoubleEndedIterator<Item = &'a Candidate> + Clone,
    passed_over: &[AskId],
) -> Option<&'a Candidate> {
    let is_there = |&&ask: &&AskId| state.asks[ask].placement.is_some() && rules.is_reclaimed(state, ask);
    passed_over.iter().filter(is_there).find_map(|&other| {
        let last = taken.clone().rfind(|it| state.leaf_of(it.ask) == state.leaf_of(other))?;
        (state.asks[last.ask].demand != state.asks[other].demand).then_some(last)
    })
}
