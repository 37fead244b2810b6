//! Evicting, moving and resizing a job, and the rules on who may be evicted.

use super::draft::{EVICTED, Step};
use super::jobs::{Members, has_room};
use super::{Action, Refusal, RefusalCause, Target};
use crate::config::QueuePreemption;
use crate::engine::Engine;
use crate::gang::MemberCounts;
use crate::placer::Layout;
use crate::prelude::*;
use crate::transaction::Transaction;

impl Engine {
    /// Ask for the release of all the job's members. Room that it has only been promised is simply taken back.
    pub fn evict_job(&mut self, host: &mut dyn Host, job: JobId) -> Action {
        let members = self.members_with_room(job);
        self.atomically(host, job, |engine, host| engine.stop_members(host, job, &members))
    }

    /// Evict the job, and keep room on other nodes for its return.
    pub fn move_job(&mut self, host: &mut dyn Host, job: JobId, target: &Target) -> Action {
        let mut members = self.members_with_room(job);
        let (count, from) = (members.len(), self.job(job).nodes(&self.state));
        self.atomically(host, job, |engine, host| {
            if let Err(refusal) = engine.stop_members(host, job, &members)? {
                return Ok(Err(refusal));
            }
            members.retain(|&mut ask| engine.state.asks[ask].status == EVICTED);
            if members.is_empty() {
                return engine.grow(host, job, count, target);
            }
            let layout = engine.new_home(host, &members, target, from)?;
            Ok(layout.map(|layout| engine.keep_room_for_return(job, layout)))
        })
    }

    /// Give room to exactly this many members, by starting those that wait or by evicting the newest.
    pub fn resize_job(&mut self, host: &mut dyn Host, job: JobId, members: usize, target: &Target) -> Action {
        let mut placed = self.members_with_room(job);
        if members > placed.len() {
            let more = members - placed.len();
            let is_asked_for = more <= self.waiting_members(job).len();
            return if is_asked_for { self.grow(host, job, more, target) } else { Ok(Err(RefusalCause::Size.into())) };
        }
        let surplus = placed.len() - members;
        let Some(gang) = self.state.apps[self.job(job).app].gang.as_ref().filter(|_| surplus > 0) else {
            return Ok(if members > 0 && surplus == 0 { Ok(()) } else { Err(RefusalCause::Size.into()) });
        };
        let mut counts = gang.no_members();
        placed.iter().for_each(|&ask| counts.add(self.state.asks[ask].options.role(), 1));
        // The members that have not really started go first, since stopping them loses nothing.
        placed
            .sort_by_key(|&ask| self.state.asks[ask].status == Status::Pending || self.planning.draft.has_started(ask));
        let is_spare = |&ask: &AskId| {
            let role = self.state.asks[ask].options.role();
            let is_spare =
                role.is_none_or(|it| gang.spec.min_per_role.get(it).is_none_or(|&min| counts.roles[it] > min));
            counts.add(role, -i64::from(is_spare));
            is_spare
        };
        let spare: Members = placed.into_iter().rev().filter(is_spare).take(surplus).collect();
        if spare.len() < surplus || (members as i64) < self.job(job).min_members(&self.state) {
            return Ok(Err(RefusalCause::Size.into()));
        }
        self.atomically(host, job, |engine, host| {
            // A gang's earmark is dropped whole when the plan is carried out, so what is left of it is made again.
            for ask in engine.job(job).asks.clone() {
                if let Some(kept) = engine.state.asks[ask].placement.clone().filter(|it| it.ledger_state.is_earmark()) {
                    engine.reassign(job, ask, Status::Pending, Some(kept));
                }
            }
            engine.stop_members(host, job, &spare)
        })
    }

    /// Whether the running plan has evicted all of the job that ran, and has not moved it.
    pub(super) fn is_evicted(&self, id: JobId) -> bool {
        let (job, asks) = (self.job(id), &self.state.asks);
        job.asks.iter().any(|&ask| asks[ask].status == EVICTED)
            && !job.asks.iter().any(|&ask| has_room(&asks[ask]))
            && !self.planning.draft.has_moved(job.past.line)
    }

    /// Take back the running plan's eviction of a job, unless its room or quota has been promised since.
    pub(super) fn reprieve(&mut self, job: JobId) -> Result<(), Refusal> {
        let mut members = self.job(job).asks(&self.state);
        members.retain(|&mut ask| self.state.asks[ask].status == EVICTED);
        let places = members.iter().filter_map(|&ask| Some((ask, self.state.asks[ask].placement.clone()?)));
        let places: Layout =
            places.map(|(ask, it)| (ask, Placement { ledger_state: LedgerState::Allocated, ..it })).collect();
        let leaving = self.state.leaving_from(self.state.nodes.releasing().iter());
        let mut trial = Transaction::new(&mut self.state);
        trial.remove_all(leaving);
        for (ask, place) in &places {
            let (ledger, demand) = (&trial.nodes[place.node].ledger, &trial.asks[*ask].demand);
            if !ledger.fits(demand)
                || !place.devices.iter().all(|&it| ledger.devices[usize::from(it)].fits(&demand.gpu))
            {
                return Err(RefusalCause::Nodes.into());
            }
            if trial.first_excess(*ask).is_some() {
                return Err(RefusalCause::Quota.into());
            }
            trial.place(*ask, place.clone());
        }
        drop(trial);
        for (ask, place) in places {
            self.use_budgets(ask, -1);
            self.reassign(job, ask, Status::Running, Some(place));
        }
        Ok(())
    }

    fn members_with_room(&self, job: JobId) -> Members {
        let mut members = self.job(job).asks(&self.state);
        members.retain(|&mut ask| has_room(&self.state.asks[ask]));
        members
    }

    fn stop_members(&mut self, host: &mut dyn Host, job: JobId, members: &[AskId]) -> Action {
        if members.is_empty() {
            return Ok(Err(RefusalCause::NotRunning.into()));
        }
        for &ask in members {
            match self.state.asks[ask].status {
                Status::Pending => self.reassign(job, ask, Status::Pending, None),
                Status::Running if self.planning.draft.has_started(ask) => {
                    self.reassign(job, ask, Status::Pending, None);
                    if self.state.pipeline.has_reserve_hooks {
                        self.record(Step::Unreserved(ask));
                        host.unreserve(&self.state, &[ask])?;
                    }
                }
                _ => {
                    if let Some(refusal) = self.protection(ask) {
                        return Ok(Err(refusal));
                    }
                    let place = self.state.asks[ask].placement.clone();
                    let place = place.map(|it| Placement { ledger_state: LedgerState::Releasing, ..it });
                    self.use_budgets(ask, 1);
                    self.reassign(job, ask, EVICTED, place);
                }
            }
        }
        Ok(Ok(()))
    }

    /// Why a plan may not evict this work, if it may not.
    fn protection(&self, id: AskId) -> Option<Refusal> {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let (leaf, partition) = (&state.queues[state.leaf_of(id)], &state.partitions[state.partition_of(id)]);
        let eligible_at = ask.placement.as_ref()?.since + leaf.settings.min_runtime;
        let is_spent = |name: &&Name| state.disruption_budgets.get(*name).is_some_and(|&allowed| allowed <= 0);
        if ask.options.is_protected || ask.status != Status::Running {
            Some(RefusalCause::Protected.with(&ask.key))
        } else if !partition.preempt {
            Some(RefusalCause::PreemptionDisabled.with(&partition.name))
        } else if leaf.settings.preemption == QueuePreemption::Disabled {
            Some(RefusalCause::PreemptionDisabled.with(&leaf.path))
        } else if leaf.settings.min_runtime > Time::ZERO && eligible_at > state.now {
            Some(RefusalCause::MinRuntime.until(eligible_at))
        } else {
            ask.options.disruption_budgets().iter().find(is_spent).map(|name| RefusalCause::Budget.with(name))
        }
    }

    fn use_budgets(&mut self, ask: AskId, times: i64) {
        for name in self.state.asks[ask].options.disruption_budgets().to_vec() {
            self.record(Step::Budget(name, times));
        }
    }

    /// Where evicted members would go. If the best nodes are those that they come `from`, the best of the others.
    fn new_home(
        &mut self,
        host: &mut dyn Host,
        members: &[AskId],
        target: &Target,
        mut from: Vec<NodeId>,
    ) -> Answer<Result<Layout, Refusal>> {
        let group =
            self.group(host, members, MemberCounts { total: members.len() as i64, ..MemberCounts::default() })?;
        let layout = match self.lay_out_once_vacated(host, &group, target, &[])? {
            Ok(layout) => layout,
            refused => return Ok(refused),
        };
        let mut to: Vec<_> = layout.iter().map(|(_, place)| place.node).collect();
        from.sort_unstable();
        to.sort_unstable();
        if to != from {
            return Ok(Ok(layout));
        }
        Ok(self.lay_out_once_vacated(host, &group, target, &from)?.map_err(|_| RefusalCause::SameNodes.into()))
    }
}
