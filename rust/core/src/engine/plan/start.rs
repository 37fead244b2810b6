//! Starting a job, or more members of it: at once if the room is free, and otherwise on room that is being vacated.

use rustc_hash::FxHashMap;

use super::draft::Step;
use super::jobs::Members;
use super::{Action, Refusal, RefusalCause};
use crate::engine::Engine;
use crate::gang::MemberCounts;
use crate::placer::{Finder, FreeRoom, Group, Layout, Member, Placer, Scope, Search};
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::transaction::Transaction;

/// The nodes that a plan allows a job.
#[derive(Clone, Debug, Default)]
pub enum Target {
    #[default]
    Anywhere,
    /// Any of these. If there is one for each member that is placed, they are first tried in that order.
    Among(Vec<NodeId>),
    /// A node for each of these members. The others are not placed.
    Exactly(FxHashMap<AskId, NodeId>),
}

impl Target {
    pub(super) fn allows(&self, ask: AskId, node: NodeId) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Among(nodes) => nodes.contains(&node),
            Self::Exactly(nodes) => nodes.get(&ask) == Some(&node),
        }
    }
}

/// Takes free room, but only on the nodes of a target. The nodes of `Target::Among` must be sorted.
pub(super) struct OnTarget<'a>(pub &'a Target);

impl Finder for OnTarget<'_> {
    fn find(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        let mut nodes = match self.0 {
            Target::Anywhere => return FreeRoom.find(placer, trial, attempt, scope),
            Target::Among(nodes) => nodes.clone(),
            Target::Exactly(nodes) => nodes.get(&attempt.ask).copied().into_iter().collect(),
        };
        nodes.retain(|&node| placer.may_use(node, scope) && trial.nodes[node].partition == attempt.signature.partition);
        if nodes.is_empty() { Ok(Err(RetryOn::Room)) } else { FreeRoom.find(placer, trial, attempt, Some(&nodes)) }
    }

    fn makes_room(&self) -> bool {
        false
    }

    fn only_nodes(&self, ask: AskId) -> Option<&[NodeId]> {
        match self.0 {
            Target::Anywhere => None,
            Target::Among(nodes) => Some(nodes),
            Target::Exactly(nodes) => Some(nodes.get(&ask).map_or(&[], std::slice::from_ref)),
        }
    }
}

/// Lay the group out on the target's nodes.
pub(super) fn lay_out(
    placer: &mut Placer,
    state: &mut State,
    group: &Group,
    target: &Target,
) -> Answer<Option<Layout>> {
    if group.members.len() > 1 && group.lacks_room(state, &[]) {
        return Ok(None);
    }
    let Target::Among(nodes) = target else { return placer.lay_out(state, group, &mut OnTarget(target)) };
    let mut distinct = nodes.clone();
    distinct.sort_unstable();
    distinct.dedup();
    if distinct.len() > 1 && nodes.len() as i64 == group.needed.total {
        let each = Target::Exactly(
            state.by_arrival(&group.asks().collect::<Vec<_>>()).into_iter().zip(nodes.clone()).collect(),
        );
        if let Some(layout) = placer.lay_out(state, group, &mut OnTarget(&each))? {
            return Ok(Some(layout));
        }
    }
    placer.lay_out(state, group, &mut OnTarget(&Target::Among(distinct)))
}

/// Why a placer has found no layout.
pub(super) fn refusal_of(placer: &Placer) -> Refusal {
    match placer.refusals.last() {
        Some((_, _, reason)) => RefusalCause::Refused.with(reason),
        None if placer.blocked_by_quota => RefusalCause::Quota.into(),
        None => RefusalCause::Nodes.into(),
    }
}

impl Engine {
    /// Start the members that the job needs, and as many more as fit.
    pub fn start_job(&mut self, host: &mut dyn Host, job: JobId, target: &Target) -> Action {
        if !matches!(target, Target::Exactly(_)) && self.clearly_lacks_room(job) {
            self.planning.jobs[job].refused_by_hook = None;
            return Ok(Err(RefusalCause::Nodes.into()));
        }
        if !self.evicted_members(job).is_empty() {
            return self.start_evicted(host, job, target);
        }
        let mut waiting = self.waiting_members(job);
        if let Target::Exactly(nodes) = target {
            waiting.retain(|ask| nodes.contains_key(ask));
            return self.grow(host, job, waiting.len(), target);
        }
        let least = match self.least_to_start(job, &waiting) {
            Ok(least) => least.total as usize,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // Bisect for the most that fit, since members that are placed together may choose their topology together.
        let (mut fitting, mut too_many) = (least, waiting.len() + 1);
        while fitting + 1 < too_many {
            let count = if too_many > waiting.len() { waiting.len() } else { (fitting + too_many) / 2 };
            let depth = self.begin_trial();
            let grown = self.grow(host, job, count, target);
            let is_all = count == waiting.len() && grown == Ok(Ok(()));
            let ended = self.end_trial(host, depth, is_all);
            *if grown?.is_ok() { &mut fitting } else { &mut too_many } = count;
            ended?;
            if is_all {
                return Ok(Ok(()));
            }
        }
        self.grow(host, job, fitting, target)
    }

    /// Start a job that this plan has evicted. Its members stay if they can. If none does, it is moved or refused.
    fn start_evicted(&mut self, host: &mut dyn Host, job: JobId, target: &Target) -> Action {
        let stayed = self.reprieve(host, job, usize::MAX, target)?;
        if stayed.is_ok() || !self.members_with_room(job).is_empty() {
            return Ok(stayed);
        }
        self.atomically(host, job, |engine, host| {
            let group = engine.group_of_all(host, &engine.evicted_members(job))?;
            let layout = engine.lay_out_once_vacated(host, &group, target, &[])?;
            Ok(layout.map(|layout| engine.keep_room_for_return(job, layout)))
        })
    }

    /// The members without room, in the order in which they are placed.
    pub(super) fn waiting_members(&self, job: JobId) -> Members {
        let mut waiting: Members = self.job(job).asks.iter().copied().filter(|&ask| self.is_waiting(ask)).collect();
        let order = |&ask: &AskId| self.state.asks[ask].order();
        if waiting.len() > 1 && !waiting.is_sorted_by_key(order) {
            waiting.sort_by_cached_key(order);
        }
        waiting
    }

    /// How many of these members must start together.
    pub(super) fn least_to_start(&self, job: JobId, waiting: &[AskId]) -> Result<MemberCounts, Refusal> {
        if waiting.is_empty() {
            return Err(RefusalCause::NotPending.into());
        }
        let is_promised = || self.job(job).asks.iter().any(|&ask| self.state.asks[ask].is(LedgerState::Pipelined));
        let gang = self.state.apps[self.job(job).app].gang.as_ref().filter(|gang| !gang.is_whole() && !is_promised());
        let Some(gang) = gang else { return Ok(MemberCounts::one()) };
        let mut counts = gang.no_members();
        waiting.iter().for_each(|&ask| counts.add(self.state.asks[ask].options.role(), 1));
        gang.to_start(&counts).map_err(|_| RefusalCause::MissingMembers.into())
    }

    pub(super) fn group(&mut self, host: &mut dyn Host, asks: &[AskId], needed: MemberCounts) -> Answer<Group> {
        let member = |&ask: &AskId| {
            let known = self.signature(ask).cloned();
            Ok(Member { ask, signature: known.map_or_else(|| self.ranker.sign(&self.state, host, ask), Ok)? })
        };
        Ok(Group { members: asks.iter().map(member).collect::<Answer<_>>()?, needed })
    }

    pub(super) fn group_of_all(&mut self, host: &mut dyn Host, asks: &[AskId]) -> Answer<Group> {
        self.group(host, asks, MemberCounts { total: asks.len() as i64, ..MemberCounts::default() })
    }

    /// Give room to exactly `count` more members. Those that have been promised room are placed again with them.
    pub(super) fn grow(&mut self, host: &mut dyn Host, job: JobId, count: usize, target: &Target) -> Action {
        self.atomically(host, job, |engine, host| {
            let (mut count, mut target) = (count, std::borrow::Cow::Borrowed(target));
            engine.open_reserved_nodes(job);
            for ask in engine.job(job).asks.clone() {
                let Some(earmark) = engine.state.asks[ask].placement.clone() else { continue };
                if earmark.ledger_state == LedgerState::Pipelined {
                    count += 1;
                    if let Target::Exactly(nodes) = target.to_mut() {
                        nodes.entry(ask).or_insert(earmark.node);
                    }
                }
                if earmark.ledger_state.is_earmark() {
                    engine.reassign(job, ask, Status::Pending, None);
                }
            }
            match engine.ready_members(job, count, &target) {
                Ok((ready, needed)) => {
                    let group = engine.group(host, &ready, needed)?;
                    engine.place_group(host, job, &group, &target)
                }
                Err(refusal) => Ok(Err(refusal)),
            }
        })
    }

    /// The members from which `count` are chosen, and the roles that those must fill.
    pub(super) fn ready_members(
        &self,
        job: JobId,
        count: usize,
        target: &Target,
    ) -> Result<(Members, MemberCounts), Refusal> {
        let mut ready = self.waiting_members(job);
        if let Target::Exactly(nodes) = target {
            ready.retain(|ask| nodes.contains_key(ask));
        }
        let backoff = ready.iter().filter_map(|&ask| self.backoff_until(ask)).max();
        let least = self.least_to_start(job, &ready)?;
        if (count as i64) < least.total || count > ready.len() {
            return Err(RefusalCause::Size.into());
        }
        if let Some(until) = backoff {
            ready.retain(|&mut ask| self.backoff_until(ask).is_none());
            if count > ready.len() {
                return Err(RefusalCause::Backoff.until(until));
            }
        }
        if self.state.lacks_slot(self.job(job).app).is_some() {
            return Err(RefusalCause::MaxApplications.into());
        }
        Ok((ready, MemberCounts { total: count as i64, ..least }))
    }

    fn place_group(&mut self, host: &mut dyn Host, job: JobId, group: &Group, target: &Target) -> Action {
        let mut placer = Placer::for_allocation(&mut self.ranker, host);
        let layout = lay_out(&mut placer, &mut self.state, group, target)?;
        let (mut refusal, refusals) = (refusal_of(&placer), placer.refusals);
        let refused: Vec<_> = refusals.iter().map(|&(_, node, _)| node).collect();
        self.planning.jobs[job].refused_by_hook = refusal.detail.clone().filter(|_| layout.is_none());
        self.log_refusals(refusals);
        if let Some(layout) = layout {
            for (ask, placement) in layout {
                self.reassign(job, ask, Status::Running, Some(placement));
                if self.state.pipeline.has_reserve_hooks {
                    self.record(Step::Reserved(ask));
                }
            }
            self.take_slots(job);
            return Ok(Ok(()));
        }
        if !self.state.nodes.releasing().is_empty() {
            match self.lay_out_once_vacated(host, group, target, &refused)? {
                Ok(layout) => {
                    for (ask, placement) in layout {
                        let promised = Placement { ledger_state: LedgerState::Pipelined, ..placement };
                        self.reassign(job, ask, Status::Pending, Some(promised));
                    }
                    self.take_slots(job);
                    return Ok(Ok(()));
                }
                Err(later) if refused.is_empty() => refusal = later,
                Err(_) => (),
            }
        }
        Ok(Err(refusal))
    }

    /// Where the group would go once all leaving work has left. The state is left as it was.
    pub(super) fn lay_out_once_vacated(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        target: &Target,
        excluded: &[NodeId],
    ) -> Answer<Result<Layout, Refusal>> {
        let leaving = self.state.leaving_from(self.state.nodes.releasing().iter());
        let mut trial = Transaction::new(&mut self.state);
        trial.remove_all(leaving);
        let mut placer = Placer::on_trial(&mut self.ranker, host, excluded);
        Ok(lay_out(&mut placer, &mut trial, group, target)?.ok_or_else(|| refusal_of(&placer)))
    }

    /// Count the job's application against `maxapplications` for the rest of the plan.
    fn take_slots(&mut self, job: JobId) {
        let id = self.job(job).app;
        if self.state.needs_slot(id).is_some() {
            let app = &self.state.apps[id];
            self.record(Step::Slot { app: id, in_queues: !app.has_slot, in_accounts: !app.has_account_slot, times: 1 });
        }
    }
}
