//! Room and quota that are kept for a moved job between its release and its return.
//!
//! The job has no pending ask to earmark meanwhile, and its application may go and come back. So the room is entered in
//! the ledgers under *stand-ins*, which belong to no application.

use super::draft::{EVICTED, Step};
use super::{Seniority, Standing, Target};
use crate::ask::SharedDemand;
use crate::engine::{AskRef, ClusterEvent, Engine, Timer};
use crate::placer::Layout;
use crate::prelude::*;
use crate::state::QuotaName;

/// How long room is kept after the last of the job's old members has gone.
const KEPT_FOR: Time = Time::seconds(300);

#[derive(Clone, Debug)]
pub(super) struct Return {
    /// One stand-in for each member, in the members' order.
    pub stand_ins: Vec<AskRef>,
    pub places: Vec<Placement>,
    pub leaving: Vec<AskRef>,
    /// The quotas in which all of `demands` stay charged.
    quotas: Vec<QuotaName>,
    demands: Vec<SharedDemand>,
    /// The job, once it has asked again.
    job: Option<JobId>,
}

impl Return {
    /// Keep the job's quota, or give it up with `times` at -1.
    pub fn count_quota(&self, state: &mut State, times: i64) {
        for name in &self.quotas {
            let kept = state.kept_quota.entry(name.clone()).or_default();
            self.demands.iter().for_each(|demand| kept.add(&demand.charge, times));
            if kept.iter().all(|(_, amount)| amount == 0) {
                state.kept_quota.remove(name);
            }
        }
    }
}

impl Engine {
    /// Keep the room of a layout for the job's return, on trial. At least one of its members has been evicted.
    pub(super) fn keep_room_for_return(&mut self, job: JobId, mut layout: Layout) {
        layout.sort_by_key(|&(ask, _)| self.state.asks[ask].arrival);
        let quotas = self.state.quotas(self.job(job).app).map(|quota| self.state.quota_name(quota)).collect();
        let (stand_ins, places, leaving, demands) = Default::default();
        let mut kept = Return { stand_ins, places, leaving, quotas, demands, job: None };
        for (member, place) in layout {
            let (arrival, old) = (self.next_serial(), self.state.asks[member].clone());
            let key = format!("room kept for {} ({arrival})", old.key).into();
            let place = Placement { ledger_state: LedgerState::Replacing, ..place };
            kept.demands.push(old.demand.clone());
            let stand_in = Ask { key, app: None, arrival, status: Status::Running, placement: None, ..old };
            let stand_in = self.state.asks.insert(stand_in);
            self.keep_room(stand_in, place.clone());
            kept.stand_ins.push((stand_in, arrival));
            kept.places.push(place);
            kept.leaving.extend((self.state.asks[member].status == EVICTED).then(|| self.ask_ref(member)));
        }
        self.record(Step::Moved(self.job(job).past.seniority, Box::new(kept)));
    }

    /// Keep a moved job's room and quota when the plan is carried out, and no longer on trial.
    pub(super) fn await_return(&mut self, seniority: Seniority, kept: Return) {
        self.drop_return(seniority);
        for (&(stand_in, _), place) in kept.stand_ins.iter().zip(&kept.places) {
            self.add_to_node(stand_in, place.clone());
        }
        kept.count_quota(&mut self.state, 1);
        // A gang with pending spare members keeps its `Job` after the eviction, so it counts as having asked again.
        let job = self.planning.jobs.of(kept.leaving[0].0);
        self.planning.returns.insert(seniority, Return { job, ..kept });
    }

    pub(super) fn set_returned(&mut self, seniority: Seniority, job: Option<JobId>) {
        self.planning.returns.get_mut(&seniority).into_iter().for_each(|kept| kept.job = job);
    }

    /// Set the timer of a moved job's return if this ask, which is about to be dropped, is its last old member.
    #[inline]
    pub(crate) fn old_member_left(&mut self, ask: AskId) {
        if self.planning.returns.is_empty() || !self.state.asks[ask].is_preempted() {
            return;
        }
        let gone = self.ask_ref(ask);
        for (&seniority, kept) in self.planning.returns.iter_mut().filter(|(_, kept)| kept.leaving.contains(&gone)) {
            kept.leaving.retain(|&other| other != gone);
            if kept.leaving.is_empty() {
                self.timers.set(Timer::Return(seniority), self.state.now + KEPT_FOR);
            }
        }
    }

    /// Give up the room and quota that are kept for a job.
    pub(crate) fn drop_return(&mut self, seniority: Seniority) {
        self.timers.clear(Timer::Return(seniority));
        let Some(kept) = self.planning.returns.remove(&seniority) else { return };
        kept.count_quota(&mut self.state, -1);
        for name in &kept.quotas {
            let Some(quota) = self.state.find_quota(name) else { continue };
            kept.demands.iter().for_each(|demand| self.notify(ClusterEvent::HeadroomGrew(quota, &demand.charge)));
        }
        for stand_in in kept.stand_ins {
            if self.still_there(stand_in) {
                self.drop_ask(stand_in.0);
            }
        }
    }

    pub(super) fn drop_returns(&mut self) {
        self.planning
            .returns
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|seniority| self.drop_return(seniority));
    }

    /// Start the moved jobs that have asked again on the room kept for them. One that cannot is left to the plans.
    pub(super) fn start_returned_jobs(&mut self, host: &mut dyn Host) -> Answer<()> {
        if self.planning.returns.is_empty() {
            return Ok(());
        }
        self.refresh_jobs();
        let runs_elsewhere =
            |kept: &Return| kept.job.is_some_and(|job| self.job(job).listed == Some(Standing::Running));
        let needless: Vec<_> = self
            .planning
            .returns
            .iter()
            .filter(|(_, it)| runs_elsewhere(it))
            .map(|(&seniority, _)| seniority)
            .collect();
        needless.into_iter().for_each(|seniority| self.drop_return(seniority));
        let is_back = |(&seniority, kept): (&Seniority, &Return)| {
            let job = kept.job.filter(|&job| self.job(job).listed == Some(Standing::Pending))?;
            let stand_ins = kept.stand_ins.iter().filter(|&&it| self.still_there(it));
            let nodes: Vec<_> = stand_ins.filter_map(|it| self.state.asks[it.0].node()).collect();
            let has_all_asked = self.waiting_members(job).len() >= kept.stand_ins.len();
            has_all_asked.then_some((seniority, job, kept.stand_ins.len(), nodes))
        };
        for (seniority, job, count, nodes) in self.planning.returns.iter().filter_map(is_back).collect::<Vec<_>>() {
            self.drop_return(seniority);
            self.open_draft(self.planning.planners[0]);
            let started = self.grow(host, job, count, &Target::Among(nodes));
            let closed = self.close_draft(host, true);
            started.and(closed)?;
        }
        Ok(())
    }
}
