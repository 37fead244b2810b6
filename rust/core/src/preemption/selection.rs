//! Choosing the victims at one site, and how the victims at different sites compare.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::candidates::{Candidate, Candidates, Newness, Preference};
use super::losses::{Losses, WholeGang, Work, gang_of, lost, priority_term};
use super::rules::Encroachment;
use super::sites::{Site, running_members};
use super::tiers::Deciding;
use crate::host::Rank;
use crate::prelude::*;

/// Old work has probably saved its progress, so age alone never makes a far larger job the cheaper victim.
const MOST_HOURS_COUNTED: f64 = 3.0;

/// What evicting some victims costs. Lower is better. Under `priority`, lone asks compare as in kube-scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    broken_budgets: i64,
    rank: Rank,
    tiers: (usize, usize),
    encroachment: Encroachment,
    has_opted_out: bool,
    top_priority: Option<i32>,
    /// The jobs that end, and those that lose a member which outranks others of theirs.
    ended: LostWork,
    spare_work: Work,
    seniority: i64,
    priority_sum: i64,
    newness: Option<Newness>,
}

impl Cost {
    /// What the same victims cost at a later time.
    pub fn at(self, now: Time) -> Self {
        Self { ended: LostWork::new(self.ended.size, self.ended.mean_start, now), ..self }
    }
}

/// Work counts once for its size and once more for each hour that it has run, up to `MOST_HOURS_COUNTED`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct LostWork {
    weighted: Work,
    size: Work,
    mean_start: Reverse<Time>,
}

impl LostWork {
    fn new(size: Work, mean_start: Reverse<Time>, now: Time) -> Self {
        let hours = ((now - mean_start.0).as_seconds() / 3600.0).clamp(0.0, MOST_HOURS_COUNTED);
        Self { weighted: size * (1.0 + hours), size, mean_start }
    }
}

/// How many orders of the candidates are tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// For comparing nodes.
    Estimate,
    /// For the site that is about to be cleared. The cost is never above the estimate.
    Thorough,
}

/// A candidate that is taken, and the rest of its gang if that breaks.
pub(super) struct Victim<'a> {
    candidate: Candidate,
    gang: Option<&'a WholeGang>,
    /// The candidate first, and then the members that matter at the site.
    pub asks: SmallVec<[AskId; 1]>,
}

impl Victim<'_> {
    /// The candidate first, and then all that leaves with it, wherever that runs.
    pub fn all_asks(&self, state: &State) -> SmallVec<[AskId; 1]> {
        let ask = self.candidate.ask;
        let others = self.gang.iter().flat_map(|_| running_members(state, state.asks[ask].owner()));
        [ask].into_iter().chain(others.filter(|&it| it != ask)).collect()
    }
}

/// The result of going through the candidates in one order.
struct Taken<'a> {
    victims: Vec<Victim<'a>>,
    /// The candidates that could not be taken after those before them.
    passed_over: Vec<AskId>,
    losses: Losses,
}

pub(super) type Selection<'a> = (Cost, Vec<Victim<'a>>);

impl Candidates<'_> {
    /// The cheapest victims found that clear the site, least important first.
    pub fn select(
        &self,
        site: &mut impl Site,
        listed: Vec<Candidate>,
        effort: Effort,
    ) -> Answer<Option<Selection<'_>>> {
        let (state, Some(first)) = (site.state(), listed.first()) else { return Ok(None) };
        let is_unlike = |it: &Candidate| state.asks[it.ask].demand != state.asks[first.ask].demand;
        if self.rules.by_priority_alone
            || state.switches.victim_tiers.is_some()
            || !listed.iter().any(|it| is_unlike(it) || self.gang_of(state, it.ask).is_some())
        {
            return self.select_in_order(site, listed, Preference::Newest);
        }
        // Small members may use up what a gang can spare, where one large member would have been enough.
        let is_elastic = |it: &Candidate| self.gang_of(state, it.ask).is_some_and(|gang| gang.has_spare_members);
        if effort == Effort::Estimate && !listed.iter().any(is_elastic) {
            return self.select_in_order(site, listed, Preference::Smallest);
        }
        let mut best: Option<Selection> = None;
        for preference in [Preference::Smallest, Preference::Newest, Preference::Largest] {
            let found = self.select_in_order(site, listed.clone(), preference)?;
            best = best.into_iter().chain(found).min_by(|one, other| one.0.cmp(&other.0));
            let breaks_a_gang = best.as_ref().is_none_or(|(_, victims)| victims.iter().any(|it| it.gang.is_some()));
            if effort == Effort::Estimate && !breaks_a_gang {
                break;
            }
            site.reset();
        }
        Ok(best)
    }

    /// Take candidates, least important first; then put back each that can be, most important first.
    fn select_in_order(
        &self,
        site: &mut impl Site,
        candidates: Vec<Candidate>,
        preference: Preference,
    ) -> Answer<Option<Selection<'_>>> {
        let lacking = if self.rules.by_priority_alone { SmallVec::new() } else { site.lacking() };
        let deciding = self.deciding(site.state(), &candidates, &lacking);
        // No victim can cut into a guarantee unless all of them together would.
        let lacking = Some(&lacking[..]).filter(|lacking| self.might_encroach(site.state(), &candidates, lacking));
        let mut candidates = self.in_order(site.state(), candidates, preference, lacking);
        loop {
            let mut taken = self.take_enough(site, &candidates, deciding)?;
            if site.fits()? {
                let needed = reprieve(site, taken.victims)?;
                let cost = Cost { tiers: deciding.places, ..self.cost(site.state(), &needed, lacking) };
                return Ok(Some((cost, needed)));
            }
            let state = site.state();
            let Some(small) = self.in_the_way(site, deciding, &mut taken) else { return Ok(None) };
            let kind = |ask: AskId| (state.leaf_of(ask), state.asks[ask].demand.serial());
            candidates.retain(|it| it < small || kind(it.ask) != kind(small.ask));
            site.reset();
        }
    }

    fn take_enough(&self, site: &mut impl Site, candidates: &[Candidate], deciding: Deciding) -> Answer<Taken<'_>> {
        let (mut taken, mut passed_over, mut losses) = (Vec::<Victim>::new(), Vec::new(), Losses::default());
        let mut broken = SmallVec::<[AppId; 4]>::new();
        // kube-scheduler asks its filters once every candidate is gone.
        let takes_all = self.rules.by_priority_alone && site.has_filters();
        let keeps_count = !self.rules.by_priority_alone || site.state().switches.strict_budgets;
        for candidate @ &Candidate { ask, .. } in candidates {
            let gang = self.broken_gang(site.state(), &mut losses, ask);
            if (!takes_all || gang.is_some()) && site.fits()? {
                break;
            }
            let (state, app) = (site.state(), site.state().asks[ask].owner());
            if broken.contains(&app) && gang_of(state, ask).is_some() {
                continue;
            }
            let is_fellow = |it: &Victim| gang_of(state, it.asks[0]) == Some(app);
            let spares: Vec<_> =
                gang.iter().flat_map(|_| taken.iter().filter(|it| is_fellow(it)).map(|it| it.asks[0])).collect();
            if gang.is_some_and(|gang| !gang.may_be_taken)
                || (keeps_count && !self.count_if_allowed(site, deciding, &mut losses, ask, gang, &spares))
            {
                passed_over.push(ask);
                continue;
            }
            let mut asks = smallvec![ask];
            if gang.is_some() {
                taken.retain(|it| !is_fellow(it));
                site.set_present(&spares, true);
                asks.extend(site.members(app).into_iter().filter(|&it| it != ask));
                broken.push(app);
            } else if self.gang_of(state, ask).is_some() {
                losses.add_spare(state, ask);
            }
            site.set_present(&asks, false);
            taken.push(Victim { candidate: candidate.clone(), gang, asks });
        }
        Ok(Taken { victims: taken, passed_over, losses })
    }

    /// Add a victim to `losses` if the rules allow it after those. A broken gang takes the place of its `spares`.
    fn count_if_allowed(
        &self,
        site: &impl Site,
        deciding: Deciding,
        losses: &mut Losses,
        ask: AskId,
        gang: Option<&WholeGang>,
        spares: &[AskId],
    ) -> bool {
        let (state, lacking) = (site.state(), site.lacking());
        let tier = self.tier_of(state, deciding, ask);
        if !self.meets(state, tier, ask, gang, &lacking, losses) {
            return false;
        }
        spares.iter().for_each(|&spare| losses.add(state, spare, None, -1));
        let is_allowed = self.rules.respects_guarantees(state, tier, ask, lost(state, ask, gang), &lacking, losses)
            && !(state.switches.strict_budgets && losses.budgets_broken_by(state, self.spent, ask, gang) > 0);
        match is_allowed {
            true => losses.add(state, ask, gang, 1),
            false => spares.iter().for_each(|&spare| losses.add(state, spare, None, 1)),
        }
        is_allowed
    }

    /// A victim that may have used up its leaf's borrowing, where passed-over work of another size would have been enough.
    ///
    /// It is the smallest without which the leaf could give that work, or else the last.
    fn in_the_way<'v>(&self, site: &impl Site, deciding: Deciding, taken: &'v mut Taken) -> Option<&'v Candidate> {
        let (state, Taken { victims, passed_over, losses }) = (site.state(), taken);
        passed_over.iter().filter(|&&ask| self.rules.is_reclaimed(state, ask)).find_map(|&other| {
            let is_unlike = |&&Victim { candidate: Candidate { ask, .. }, .. }: &&Victim| {
                state.leaf_of(ask) == state.leaf_of(other) && state.asks[ask].demand != state.asks[other].demand
            };
            let mut unlike = victims.iter().rev().filter(is_unlike).peekable();
            let (last, tier, lacking) = (*unlike.peek()?, self.tier_of(state, deciding, other), site.lacking());
            let shields_it = |victim: &&Victim| {
                losses.add(state, victim.candidate.ask, victim.gang, -1);
                let gang = self.broken_gang(state, losses, other);
                let is_allowed = self.meets(state, tier, other, gang, &lacking, losses)
                    && self.rules.respects_guarantees(state, tier, other, lost(state, other, gang), &lacking, losses);
                losses.add(state, victim.candidate.ask, victim.gang, 1);
                is_allowed
            };
            Some(&unlike.filter(shields_it).min_by_key(|it| it.candidate.work).unwrap_or(last).candidate)
        })
    }

    fn cost(&self, state: &State, victims: &[Victim], lacking: Option<&[ResourceId]>) -> Cost {
        let (rules, mut cost, mut losses, mut top) = (self.rules, Cost::default(), Losses::default(), None);
        let (mut ended, mut spare, mut headless) = (Totals::default(), Totals::default(), Vec::new());
        let (mut weights, mut starts) = (0.0, 0.0);
        for &Victim { ref candidate, gang, .. } in victims {
            let (id, ask) = (candidate.ask, &state.asks[candidate.ask]);
            if rules.by_priority_alone {
                cost.broken_budgets += i64::from(candidate.breaks_budget);
            } else if lacking.is_some() || !state.disruption_budgets.is_empty() {
                cost.broken_budgets += losses.budgets_broken_by(state, self.spent, id, gang);
                let encroachment = lacking.map(|it| rules.encroachment(state, id, lost(state, id, gang), it, &losses));
                cost.encroachment = cost.encroachment.max(encroachment.unwrap_or_default());
                losses.add(state, id, gang, 1);
            }
            if candidate.rank > cost.rank {
                cost.rank.clone_from(&candidate.rank);
            }
            cost.has_opted_out |= gang.map_or(rules.has_opted_out(ask), |gang| gang.has_opted_out);
            cost.top_priority = cost.top_priority.max(Some(gang.map_or(ask.options.priority, |it| it.top_priority)));
            cost.priority_sum += gang.map_or(priority_term(ask), |gang| gang.priority_sum);
            cost.seniority = cost.seniority.max(candidate.seniority);
            top = top.max(Some((candidate.priority, candidate.newness)));
            let is_spare = gang.is_none() && candidate.seniority == 0 && self.gang_of(state, id).is_some();
            if gang.is_some() || candidate.seniority > 0 || !(is_spare || rules.by_priority_alone) {
                let weight = gang.map_or(candidate.work, |gang| gang.work).0;
                (weights, starts) = (weights + weight, starts + weight * candidate.started().as_seconds());
            }
            match gang {
                Some(gang) => gang.charge.iter().for_each(|(resource, amount)| ended.add_one(resource, amount)),
                None if candidate.seniority > 0 => headless.push(ask.owner()),
                None if rules.by_priority_alone => (),
                None if is_spare => spare.add(ask.charge(), 1),
                None => ended.add(ask.charge(), 1),
            }
        }
        headless.sort_unstable();
        headless.dedup();
        for (resource, amount) in headless.into_iter().flat_map(|app| state.apps[app].allocated.total.iter()) {
            ended.add_one(resource, amount);
        }
        if let Some(mean_start) = Time::from_seconds(f64::round(starts / weights)) {
            cost.ended = LostWork::new(rules.work_in(state, ended.iter()), Reverse(mean_start), state.now);
        }
        cost.spare_work = rules.work_in(state, spare.iter());
        Cost { newness: top.map(|(_, newness)| newness), ..cost }
    }
}

/// Put back each victim that the ask fits beside, most important first. Returns the others.
fn reprieve<'a>(site: &mut impl Site, mut taken: Vec<Victim<'a>>) -> Answer<Vec<Victim<'a>>> {
    for index in (0..taken.len()).rev() {
        site.set_present(&taken[index].asks, true);
        if site.fits()? {
            taken.remove(index);
        } else {
            site.set_present(&taken[index].asks, false);
        }
    }
    Ok(taken)
}
