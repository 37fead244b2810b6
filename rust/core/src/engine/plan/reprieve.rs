//! Taking back an eviction that the running plan has asked for, so that a plan may evict freely and then start again.

use super::draft::EVICTED;
use super::jobs::Members;
use super::{Action, Refusal, RefusalCause, Target};
use crate::devices;
use crate::engine::Engine;
use crate::prelude::*;
use crate::transaction::Transaction;

impl Engine {
    /// The members that the running plan has evicted, by arrival. A job that it has moved has none.
    pub(super) fn evicted_members(&self, id: JobId) -> Members {
        let (job, asks) = (self.job(id), &self.state.asks);
        let mut evicted: Members = job.asks.iter().copied().filter(|&ask| asks[ask].status == EVICTED).collect();
        if evicted.is_empty() || self.planning.draft.has_moved(job.past.seniority) {
            return Members::new();
        }
        evicted.sort_unstable_by_key(|&ask| asks[ask].arrival);
        evicted
    }

    /// Let up to `most` of the evicted members stay. Unless all of them do, the gang must have its minimum.
    pub(super) fn reprieve(&mut self, host: &mut dyn Host, job: JobId, most: usize, target: &Target) -> Action {
        self.atomically(host, job, |engine, host| {
            let (evicted, mut staying) = (engine.evicted_members(job), 0);
            let mut refusal = Refusal::from(RefusalCause::Size);
            for &ask in &evicted {
                if staying < most {
                    match engine.reprieve_member(host, job, ask, target)? {
                        Ok(()) => staying += 1,
                        Err(refused) => refusal = refused,
                    }
                }
            }
            let is_whole = engine.state.apps[engine.job(job).app].gang.as_ref().is_none_or(|gang| gang.is_whole());
            Ok(if staying > 0 && (staying == evicted.len() || is_whole) { Ok(()) } else { Err(refusal) })
        })
    }

    /// Let one evicted member stay. Only earmarks can prevent that: work that the plan has started took free room.
    fn reprieve_member(&mut self, host: &mut dyn Host, job: JobId, ask: AskId, target: &Target) -> Action {
        use LedgerState::{Allocated, Held, Pipelined, Releasing};
        let place = self.state.asks[ask].placement.clone().expect("evicted work has a node");
        let (node, demand) = (place.node, self.state.asks[ask].demand.clone());
        if !target.allows(ask, node) {
            return Ok(Err(RefusalCause::Nodes.into()));
        }
        if self.has_lost_quota(ask) {
            return Ok(Err(RefusalCause::Quota.into()));
        }
        let mut promised = Vec::new();
        if self.state.nodes[node].ledger.earmarks > 0 {
            let has_devices = |states: &[LedgerState]| {
                let ledger = self.state.ledger_without(node, states);
                devices::all_fit(&ledger.devices, &demand.gpu, &place.devices)
            };
            let has_room = self.state.ledger_without(node, &[Releasing, Held]).fits(&demand);
            if !has_room || !has_devices(&[Releasing, Held, Pipelined]) {
                return Ok(Err(RefusalCause::Nodes.into()));
            }
            // What is promised here may have to take other devices, and its filters may object to the member.
            if self.state.pipeline.has_filters() || !has_devices(&[Releasing, Held]) {
                let jobs = self.state.work_on(node, Pipelined).into_iter().filter_map(|it| self.planning.jobs.of(it));
                jobs.for_each(|job| promised.extend((!promised.contains(&job)).then_some(job)));
            }
        }
        let stay = |engine: &mut Self, host: &mut dyn Host| {
            engine.use_budgets(ask, -1);
            engine.reassign(job, ask, Status::Running, Some(Placement { ledger_state: Allocated, ..place }));
            for &other in &promised {
                if engine.grow(host, other, 0, &Target::Exactly(Default::default()))?.is_err() {
                    return Ok(Err(RefusalCause::Nodes.into()));
                }
            }
            Ok(Ok(()))
        };
        if promised.is_empty() { stay(self, host) } else { self.atomically(host, job, stay) }
    }

    /// Whether earmarks or moved jobs count on the quota of this evicted member.
    fn has_lost_quota(&mut self, ask: AskId) -> bool {
        let root = self.state.partitions[self.state.partition_of(ask)].root;
        let is_unclaimed = self.state.queues[root].earmarked.is_zero() && self.state.kept_quota.is_empty();
        if is_unclaimed || !self.overdraws_a_quota(ask) {
            return false;
        }
        let leaving = self.state.leaving_from(self.state.nodes.releasing().iter());
        let mut trial = Transaction::new(&mut self.state);
        trial.remove_all(leaving);
        trial.first_excess(ask).is_some()
    }
}
