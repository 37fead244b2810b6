//! What queues, gangs and budgets would lose with some victims, counted beside the state and not in it.

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Rules;
use crate::gang::Gang;
use crate::prelude::*;

/// A number of evictions for each disruption budget.
pub(super) type Spent = FxHashMap<Name, i64>;

/// An amount of work, as its dominant share of the partition.
pub(super) type Work = OrderedFloat<f64>;

/// Whether the ask runs, and no trial has removed it.
pub(super) fn is_running(state: &State, ask: AskId) -> bool {
    state.asks[ask].status == Status::Running && state.asks[ask].is(LedgerState::Allocated)
}

/// The running ask's gang, if other members of it run too.
pub(super) fn gang_of(state: &State, ask: AskId) -> Option<AppId> {
    let has_company = |&app: &AppId| state.apps[app].gang.as_ref().is_some_and(|gang| gang.running.total > 1);
    state.asks[ask].app.filter(has_company).filter(|_| state.asks[ask].status == Status::Running)
}

/// What leaves when a gang is broken.
pub(super) struct WholeGang {
    pub may_be_taken: bool,
    pub has_spare_members: bool,
    pub has_opted_out: bool,
    pub top_priority: i32,
    pub priority_sum: i64,
    pub charge: Totals,
    pub work: Work,
    pub budgets: Spent,
}

impl WholeGang {
    pub fn new(state: &State, rules: &Rules, app: AppId) -> Self {
        let ids = || state.apps[app].asks.iter().copied().filter(|&ask| is_running(state, ask));
        let members = || ids().map(|ask| &state.asks[ask]);
        let (mut charge, mut budgets) = (Totals::default(), Spent::default());
        for member in members() {
            charge.add(member.charge(), 1);
            spend(&mut budgets, member, 1);
        }
        Self {
            may_be_taken: ids().all(|ask| rules.may_take(state, ask)),
            has_spare_members: state.apps[app].gang.as_deref().is_some_and(Gang::has_members_to_spare),
            has_opted_out: members().any(|member| rules.has_opted_out(member)),
            top_priority: members().map(|member| member.options.priority).fold(i32::MIN, i32::max),
            priority_sum: members().map(priority_term).sum(),
            work: rules.work_in(state, charge.iter()),
            charge,
            budgets,
        }
    }
}

/// How much of a resource leaves with a victim, or with its whole gang.
pub(super) fn lost(state: &State, victim: AskId, gang: Option<&WholeGang>) -> impl Fn(ResourceId) -> i128 {
    let own = state.asks[victim].charge();
    move |resource| gang.map_or(own.or_zero(resource).into(), |gang| gang.charge.get(resource))
}

/// A victim's term in kube-scheduler's sum of priorities, offset so as not to be negative.
pub(super) fn priority_term(victim: &Ask) -> i64 {
    i64::from(victim.options.priority) + (1 << 31)
}

pub(super) fn spend(spent: &mut Spent, victim: &Ask, times: i64) {
    for budget in victim.options.disruption_budgets() {
        *spent.entry(budget.clone()).or_default() += times;
    }
}

#[derive(Default)]
pub(super) struct Losses {
    by_leaf: SmallVec<[(QueueId, Totals); 2]>,
    budgets: Spent,
    /// Only if `Switches::compares_applications`.
    by_app: FxHashMap<AppId, Totals>,
    /// Each gang that has spare members, as it would be without those that are lost.
    shrunk: FxHashMap<AppId, Gang>,
}

impl Losses {
    /// Count a victim, or its whole gang, against its leaf and budgets. `times` at -1 takes that back.
    pub fn add(&mut self, state: &State, victim: AskId, gang: Option<&WholeGang>, times: i64) {
        let leaf = state.leaf_of(victim);
        let index = self.by_leaf.iter().position(|&(it, _)| it == leaf).unwrap_or_else(|| {
            self.by_leaf.push((leaf, Totals::default()));
            self.by_leaf.len() - 1
        });
        let lost = &mut self.by_leaf[index].1;
        let Some(gang) = gang else {
            lost.add(state.asks[victim].charge(), times);
            if state.switches.compares_applications() {
                self.by_app.entry(state.asks[victim].owner()).or_default().add(state.asks[victim].charge(), times);
            }
            return spend(&mut self.budgets, &state.asks[victim], times);
        };
        gang.charge.iter().for_each(|(resource, amount)| lost.add_one(resource, amount * i128::from(times)));
        for (budget, count) in &gang.budgets {
            *self.budgets.entry(budget.clone()).or_default() += count * times;
        }
    }

    /// What an application loses with single members.
    pub fn of_app(&self, app: AppId, resource: ResourceId) -> i128 {
        self.by_app.get(&app).map_or(0, |lost| lost.get(resource))
    }

    /// What the queue would still use.
    pub fn use_of(&self, state: &State, queue: QueueId, resource: ResourceId) -> i128 {
        let below = self.by_leaf.iter().filter(|&&(leaf, _)| state.queues.path(leaf).any(|it| it == queue));
        state.queues[queue].allocated.get(resource) - below.map(|(_, lost)| lost.get(resource)).sum::<i128>()
    }

    /// Whether the member's gang would keep its minimum without it.
    pub fn is_spare(&mut self, state: &State, member: AskId) -> bool {
        let (app, role) = (state.asks[member].owner(), state.asks[member].options.role());
        let Some(gang) = state.apps[app].gang.as_deref().filter(|it| it.has_members_to_spare()) else {
            return false;
        };
        let gang = self.shrunk.entry(app).or_insert_with(|| gang.clone());
        gang.running.add(role, -1);
        let is_whole = gang.is_whole();
        gang.running.add(role, 1);
        is_whole
    }

    /// Count a member for which `is_spare` was true out of its gang.
    pub fn add_spare(&mut self, state: &State, member: AskId) {
        if let Some(gang) = self.shrunk.get_mut(&state.asks[member].owner()) {
            gang.running.add(state.asks[member].options.role(), -1);
        }
    }

    /// How many of `more` evictions their budgets would not allow, after `spent` and these losses.
    pub fn budgets_broken(&self, state: &State, spent: &Spent, more: &Spent) -> i64 {
        more.iter().map(|(budget, &count)| self.beyond_budget(state, spent, budget, count)).sum()
    }

    /// `budgets_broken` for a victim, or for its whole gang.
    pub fn budgets_broken_by(&self, state: &State, spent: &Spent, victim: AskId, gang: Option<&WholeGang>) -> i64 {
        let mut own = state.asks[victim].options.disruption_budgets().iter();
        match gang {
            Some(gang) => self.budgets_broken(state, spent, &gang.budgets),
            None => own.any(|budget| self.beyond_budget(state, spent, budget, 1) > 0).into(),
        }
    }

    fn beyond_budget(&self, state: &State, spent: &Spent, budget: &Name, count: i64) -> i64 {
        let used: i64 = [spent, &self.budgets].iter().filter_map(|it| it.get(budget)).sum();
        state
            .disruption_budgets
            .get(budget)
            .map_or(0, |&allowed| (used + count).saturating_sub(allowed).clamp(0, count))
    }
}
