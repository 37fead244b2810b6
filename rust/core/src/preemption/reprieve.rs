//! From victims that are enough to victims of which none is spare.

use smallvec::{SmallVec, smallvec};

use super::Rules;
use super::search::Evictor;
use crate::arena::AskId;
use crate::ask::{Placement, Status};
use crate::host::Answer;
use crate::placer::{FreeRoom, Group, Layout, Placer};
use crate::resources::Totals;
use crate::state::State;
use crate::transaction::Transaction;

/// What is evicted together, and where it ran: one ask, or the rest of a gang that would fall below its minimum.
pub(super) type Unit = SmallVec<[(AskId, Placement); 1]>;

#[derive(Debug)]
pub struct PreemptionPlan {
    /// Least important first.
    pub victims: Vec<AskId>,
    pub layout: Layout,
}

/// Victims after which the whole group fits on real nodes, with none to spare.
///
/// `state` must already be without whatever gives way for free.
pub fn propose(placer: &mut Placer, state: &mut State, group: &Group, rules: &Rules) -> Answer<Option<PreemptionPlan>> {
    let mut evictor = Evictor::new(rules);
    let Some(layout) = placer.lay_out(state, group, &mut evictor)? else { return Ok(None) };
    let mut trial = Transaction::new(state);
    trial.remove_all(evictor.taken.iter().flatten().map(|&(victim, _)| victim));
    let plan = Reprieve { placer, trial: &mut trial, group, layout }.spare(evictor.taken)?;

    let mut total = Totals::default();
    plan.layout.iter().for_each(|&(ask, _)| total.add(trial.asks[ask].charge(), 1));
    let reclaims = plan.victims.iter().any(|&victim| rules.is_reclaimed(&trial, victim));
    Ok((!reclaims || rules.overdraft(&trial, &total, &Totals::default()).is_none()).then_some(plan))
}

/// Of victims that a plugin has named, those that are needed; or `None` if they are not enough or would break a gang.
pub fn refine(
    placer: &mut Placer,
    state: &mut State,
    group: &Group,
    victims: &[AskId],
) -> Answer<Option<PreemptionPlan>> {
    let mut trial = Transaction::new(state);
    let units = victims.iter().map(|&victim| smallvec![(victim, trial.remove(victim))]).collect();
    let Some(layout) = placer.lay_out(&mut trial, group, &mut FreeRoom)? else { return Ok(None) };
    let plan = Reprieve { placer, trial: &mut trial, group, layout }.spare(units)?;
    Ok(plan.victims.iter().all(|&victim| gang_is_whole_or_stopped(&trial, victim)).then_some(plan))
}

/// Whether the victim's gang, if it has one, is whole or gone. Work that was leaving anyway breaks none.
pub(super) fn gang_is_whole_or_stopped(state: &State, victim: AskId) -> bool {
    let gang = state.app_of(victim).gang.as_ref();
    state.asks[victim].status != Status::Running || gang.is_none_or(|gang| gang.is_whole_or_stopped())
}

/// A trial in which the victims are gone and `layout` fits.
struct Reprieve<'a, 'p, 't> {
    placer: &'a mut Placer<'p>,
    trial: &'a mut Transaction<'t>,
    group: &'a Group,
    layout: Layout,
}

impl Reprieve<'_, '_, '_> {
    /// Put back all that can be, most important first. The trial ends up without those that are left.
    fn spare(mut self, units: Vec<Unit>) -> Answer<PreemptionPlan> {
        let mut needed = Vec::new();
        for unit in units.into_iter().rev() {
            if !self.put_back(&unit, true)? {
                needed.extend(unit.into_iter().rev());
            }
        }
        let mut gangs: Vec<_> = needed.iter().map(|&(victim, _)| self.trial.asks[victim].owner()).collect();
        gangs.retain(|&app| self.trial.apps[app].gang.as_ref().is_some_and(|gang| !gang.is_whole()));
        gangs.sort_unstable_by_key(|&app| self.trial.apps[app].arrival);
        gangs.dedup();
        for app in gangs {
            let members = needed.iter().filter(|&&(victim, _)| self.trial.asks[victim].app == Some(app));
            self.shrink_gang(&members.cloned().collect::<Vec<_>>())?;
        }
        let victims = needed.into_iter().rev().map(|(victim, _)| victim);
        let victims = victims.filter(|&victim| self.trial.asks[victim].placement.is_none()).collect();
        Ok(PreemptionPlan { victims, layout: self.layout })
    }

    /// A gang that was taken whole stays after all, if enough of its members are not in the way.
    fn shrink_gang(&mut self, members: &[(AskId, Placement)]) -> Answer<()> {
        let (layout, mut spared) = (self.layout.clone(), Vec::new());
        for member in members {
            if self.put_back(std::slice::from_ref(member), false)? {
                spared.push(member.0);
            }
        }
        if !spared.iter().all(|&member| gang_is_whole_or_stopped(self.trial, member)) {
            self.trial.remove_all(spared);
            self.layout = layout;
        }
        Ok(())
    }

    /// Returns whether the group still fits, so that the unit stays.
    fn put_back(&mut self, unit: &[(AskId, Placement)], gang_must_be_sound: bool) -> Answer<bool> {
        self.trial.place_all(unit);
        if !gang_must_be_sound || gang_is_whole_or_stopped(self.trial, unit[0].0) {
            self.placer.hints = self.layout.iter().cloned().collect();
            if let Some(layout) = self.placer.lay_out(self.trial, self.group, &mut FreeRoom)? {
                self.layout = layout;
                return Ok(true);
            }
        }
        self.trial.remove_all(unit.iter().map(|&(victim, _)| victim));
        Ok(false)
    }
}
