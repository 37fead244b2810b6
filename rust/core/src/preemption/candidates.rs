//! The work that a preemptor may take, and the order in which it is taken.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Rules;
use super::losses::{Losses, Spent, WholeGang, Work, gang_of, lost};
use super::rules::Encroachment;
use super::tiers::{LeafOrder, leaf_order};
use crate::host::Rank;
use crate::prelude::*;

/// Newer work sorts first: by start, then by creation, then by arrival.
pub(super) type Newness = Reverse<(Time, Time, u64)>;

/// Lower is taken first. Each field says what follows if the candidate is taken after those before it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub breaks_budget: bool,
    pub rank: Rank,
    encroachment: Encroachment,
    has_opted_out: bool,
    /// Under `VictimTiers::by_gang`, spare members go first whatever their priority.
    is_deferred: bool,
    leaf: LeafOrder,
    pub priority: i32,
    /// How far its member priority is above the lowest in its application.
    pub seniority: i64,
    /// False for a gang's spare member.
    ends_job: bool,
    size: Work,
    /// Under `VictimTiers::by_gang`, the oldest of equal jobs ends first.
    job: u64,
    pub newness: Newness,
    pub ask: AskId,
    pub work: Work,
}

impl Candidate {
    pub fn started(&self) -> Time {
        self.newness.0.0
    }
}

/// Which of otherwise equal candidates goes first. A gang that would be broken goes after lone asks unless `Smallest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Preference {
    Newest,
    Smallest,
    Largest,
}

/// Lists and orders one preemptor's candidates. It is valid for as long as the state does not change.
pub(super) struct Candidates<'a> {
    pub rules: &'a Rules,
    pub ask: AskId,
    /// What the victims of the preemptor's earlier members have used of each budget.
    pub spent: &'a Spent,
    gangs: FxHashMap<AppId, WholeGang>,
    leaves: FxHashMap<QueueId, LeafOrder>,
}

impl<'a> Candidates<'a> {
    pub fn new(rules: &'a Rules, ask: AskId, spent: &'a Spent) -> Self {
        Self { rules, ask, spent, gangs: FxHashMap::default(), leaves: FxHashMap::default() }
    }

    /// Those of `work` that the ask may take, in no order.
    pub fn among(&mut self, host: &mut dyn Host, state: &State, work: &[AskId]) -> Answer<Vec<Candidate>> {
        let (rules, mut candidates) = (self.rules, Vec::with_capacity(work.len()));
        for &id in work.iter().filter(|&&id| rules.may_take(state, id)) {
            let rank = if state.pipeline.orders_victims { host.order_victim(state, self.ask, id)? } else { None };
            if let Some(app) = gang_of(state, id) {
                self.gangs.entry(app).or_insert_with(|| WholeGang::new(state, rules, app));
            }
            let mut candidate = self.alone(state, id, rank);
            if state.switches.victim_tiers.is_some() {
                let (ours, leaf) = (state.leaf_of(self.ask), state.leaf_of(id));
                candidate.leaf = *self.leaves.entry(leaf).or_insert_with(|| leaf_order(state, ours, leaf));
            }
            candidates.push(candidate);
        }
        Ok(candidates)
    }

    fn alone(&self, state: &State, id: AskId, rank: Rank) -> Candidate {
        let victim = &state.asks[id];
        let started = victim.placement.as_ref().map_or(state.now, |placement| placement.since);
        let above_lowest = |own: i32| Some(i64::from(own) - i64::from(state.app_of(id).member_priorities.lowest()?));
        Candidate {
            breaks_budget: false,
            rank,
            encroachment: Encroachment::None,
            has_opted_out: self.rules.has_opted_out(victim),
            is_deferred: false,
            leaf: LeafOrder::default(),
            job: 0,
            priority: victim.options.priority,
            seniority: victim.options.member_priority.and_then(above_lowest).unwrap_or(0),
            ends_job: true,
            size: Work::default(),
            newness: Reverse((started, victim.created, victim.arrival)),
            ask: id,
            work: match self.rules.by_priority_alone && victim.options.member_priority.is_none() {
                true => Work::default(),
                false => self.rules.work_in(state, victim.charge().iter().map(|(it, amount)| (it, amount.into()))),
            },
        }
    }

    /// The candidate's gang, if it would fall below its minimum without the candidate and the members in `losses`.
    pub fn broken_gang(&self, state: &State, losses: &mut Losses, ask: AskId) -> Option<&WholeGang> {
        self.gang_of(state, ask).filter(|_| !losses.is_spare(state, ask))
    }

    pub fn gang_of(&self, state: &State, ask: AskId) -> Option<&WholeGang> {
        if self.gangs.is_empty() { None } else { gang_of(state, ask).map(|app| &self.gangs[&app]) }
    }

    /// Whether it would cut into a guarantee to take all the candidates, and all of their gangs.
    pub fn might_encroach(&self, state: &State, candidates: &[Candidate], lacking: &[ResourceId]) -> bool {
        if !self.rules.may_encroach() {
            return false;
        }
        let (mut total, mut by_leaf) = (Totals::default(), SmallVec::<[(QueueId, AskId); 4]>::new());
        for &Candidate { ask, .. } in candidates {
            match self.gang_of(state, ask) {
                Some(gang) => gang.charge.iter().for_each(|(resource, amount)| total.add_one(resource, amount)),
                None => total.add(state.asks[ask].charge(), 1),
            }
            let leaf = state.leaf_of(ask);
            by_leaf.extend(by_leaf.iter().all(|&(it, _)| it != leaf).then_some((leaf, ask)));
        }
        let of_all = |ask| self.rules.encroachment(state, ask, |it| total.get(it), lacking, &Losses::default());
        by_leaf.into_iter().any(|(_, ask)| of_all(ask) != Encroachment::None)
    }

    /// The candidates of `among`, least important first. Guarantees count only with `lacking`.
    pub fn in_order(
        &self,
        state: &State,
        mut candidates: Vec<Candidate>,
        preference: Preference,
        lacking: Option<&[ResourceId]>,
    ) -> Vec<Candidate> {
        if preference != Preference::Newest {
            let sign = if preference == Preference::Largest { -1.0 } else { 1.0 };
            candidates.iter_mut().for_each(|candidate| candidate.size = candidate.work * sign);
        }
        candidates.sort_unstable();
        if !self.gangs.is_empty() {
            self.mark_gangs(state, &mut candidates);
            candidates.sort_unstable();
        }
        if let Some(tiers) = &state.switches.victim_tiers {
            self.order_as_volcano(state, tiers.by_gang, &mut candidates);
        }
        if lacking.is_some_and(|lacking| self.mark_encroachments(state, &mut candidates, lacking)) {
            candidates.sort_unstable();
        }
        if self.mark_broken_budgets(state, &mut candidates) {
            candidates.sort_by_key(|candidate| candidate.breaks_budget);
        }
        candidates
    }

    /// A gang's first candidates are its spare members. Each of the others stands for the whole gang.
    fn mark_gangs(&self, state: &State, candidates: &mut [Candidate]) {
        let mut losses = Losses::default();
        for candidate in candidates.iter_mut().filter(|it| gang_of(state, it.ask).is_some()) {
            if let Some(gang) = self.broken_gang(state, &mut losses, candidate.ask) {
                (candidate.priority, candidate.seniority) = (gang.top_priority, 0);
                (candidate.has_opted_out, candidate.size) = (gang.has_opted_out, gang.work);
            } else {
                candidate.ends_job = false;
                losses.add_spare(state, candidate.ask);
            }
        }
    }

    fn order_as_volcano(&self, state: &State, by_gang: bool, candidates: &mut [Candidate]) {
        for candidate in candidates.iter_mut() {
            let needs_company = || state.app_of(candidate.ask).gang.as_ref().is_some_and(|it| it.spec.min_members > 1);
            let breaks_gang = self.whole_gang(state, candidate).is_some() && (by_gang || needs_company());
            if by_gang && candidate.ends_job {
                (candidate.is_deferred, candidate.job) = (true, state.app_of(candidate.ask).arrival);
                candidate.size = if breaks_gang { candidate.size } else { candidate.work };
            } else if !(by_gang || breaks_gang) {
                (candidate.ends_job, candidate.size) = (false, self.app_order(state, candidate.ask));
            }
        }
        candidates.sort_unstable();
    }

    fn whole_gang(&self, state: &State, candidate: &Candidate) -> Option<&WholeGang> {
        self.gang_of(state, candidate.ask).filter(|_| candidate.ends_job)
    }

    /// Mark the candidates that would cut into a guarantee. Returns whether there are any.
    fn mark_encroachments(&self, state: &State, candidates: &mut [Candidate], lacking: &[ResourceId]) -> bool {
        let (mut losses, mut marked) = (Losses::default(), false);
        for candidate in candidates {
            let gang = self.whole_gang(state, candidate);
            let lost = lost(state, candidate.ask, gang);
            candidate.encroachment = self.rules.encroachment(state, candidate.ask, lost, lacking, &losses);
            marked |= candidate.encroachment != Encroachment::None;
            if candidate.encroachment == Encroachment::None && gang.is_none() {
                losses.add(state, candidate.ask, None, 1);
            }
        }
        marked
    }

    /// Mark the candidates for which a budget has nothing left. Returns whether there are any.
    fn mark_broken_budgets(&self, state: &State, candidates: &mut [Candidate]) -> bool {
        if state.disruption_budgets.is_empty() {
            return false;
        }
        let mut left = FxHashMap::<&Name, i64>::default();
        let mut spend = |candidate: &mut Candidate| {
            if let Some(gang) = self.whole_gang(state, candidate) {
                candidate.breaks_budget = Losses::default().budgets_broken(state, self.spent, &gang.budgets) > 0;
                return;
            }
            for budget in state.asks[candidate.ask].options.disruption_budgets() {
                let allowed =
                    || state.disruption_budgets.get(budget).map(|it| it - self.spent.get(budget).unwrap_or(&0));
                let left = left.entry(budget).or_insert_with(|| allowed().unwrap_or(i64::MAX));
                *left = left.saturating_sub(1);
                candidate.breaks_budget |= *left < 0;
            }
        };
        // Kubernetes spends a budget on the most important first.
        match self.rules.by_priority_alone {
            true => candidates.iter_mut().rev().for_each(&mut spend),
            false => candidates.iter_mut().for_each(&mut spend),
        }
        candidates.iter().any(|candidate| candidate.breaks_budget)
    }
}
