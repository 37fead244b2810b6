//! The scheduling cycle: whose turn it is, and what becomes of an ask that cannot act.

use super::waking::NodeChange;
use super::{Engine, Pass};
use crate::arena::AskId;
use crate::ask::Status;
use crate::backlog::{Block, BlockKey, RequeueEvent};
use crate::config::{AppOrder, Preemption};
use crate::host::{Answer, Fault, Host};
use crate::ranking::Attempt;
use crate::state::{Excess, Quota};

const STEPS_PER_POLL: usize = 32;
const SIGNINGS_PER_STEP: usize = 32;
/// Planning an eviction looks at every node. A plan that failed is tried again after each decision until decisions
/// times nodes pass this, then after one more change, and from then on only once all else is done.
const MOST_CELLS_FOR_PROMPT_REPLANNING: usize = 4096;

pub(super) enum AttemptResult {
    /// Something was allocated, reserved, claimed or released.
    Decided,
    /// Nothing was, but the ask has been filed elsewhere.
    Requeued,
    Blocked(Block),
}

impl Engine {
    /// Decide until nothing more can happen at this instant.
    ///
    /// It ends because each step signs an ask, decides something about one, or parks a lane, and only a decision
    /// brings lanes back. After a fault, what was decided stands and the next call goes on.
    pub fn schedule(&mut self, host: &mut dyn Host) -> Answer<()> {
        self.absorb_invalidations(host);
        if self.ranker.is_full_scan() {
            self.wake_all();
        }
        self.replanned_cells = 0;
        self.victims_changed |= std::mem::take(&mut self.victims_are_filtered);
        self.requeue_uncacheable(host);
        self.reconsider_victims();
        self.earmarks.lapsed.clear();
        self.output.reserve(self.unsigned.len());
        let mut steps = 0;
        while self.step(host)? || self.backfill(host)? || self.reconsider_victims() || self.rotate_holds() {
            steps += 1;
            if steps % STEPS_PER_POLL == 0 {
                host.poll()?;
            }
        }
        self.set_ask_timers();
        Ok(())
    }

    fn step(&mut self, host: &mut dyn Host) -> Answer<bool> {
        self.requeue_changed_gangs();
        if !self.unsigned.is_empty() {
            return self.sign_some(host).map(|()| true);
        }
        self.refresh_order(host)?;
        let Some((pass, ask)) = self.front() else { return Ok(false) };
        self.ranker.apply_invalidations(&mut self.state, host);
        let is_grouped = self.is_grouped(ask);
        let result = self.backing_off_on_fault(ask, |engine| match pass {
            Pass::Replacement => engine.try_replacement(host, ask),
            _ if is_grouped => engine.try_group(host, ask),
            Pass::Nominated => engine.try_reserved(host, ask),
            Pass::Normal => engine.try_normal(host, ask),
        })?;
        match result {
            AttemptResult::Decided => self.follow_decision(host),
            AttemptResult::Requeued => self.replan_if_cheap(),
            AttemptResult::Blocked(block) => self.park(pass, ask, block),
        }
        Ok(true)
    }

    fn sign_some(&mut self, host: &mut dyn Host) -> Answer<()> {
        for _ in 0..SIGNINGS_PER_STEP {
            let Some(&reference @ (ask, _)) = self.unsigned.front() else { break };
            if self.still_there(reference) {
                self.backing_off_on_fault(ask, |engine| engine.sign(host, ask))?;
            }
            self.unsigned.pop_front();
        }
        Ok(())
    }

    fn backfill(&mut self, host: &mut dyn Host) -> Answer<bool> {
        let placed = self.try_backfill(host)?;
        if placed {
            self.follow_decision(host);
        }
        Ok(placed)
    }

    fn follow_decision(&mut self, host: &mut dyn Host) {
        self.requeue_uncacheable(host);
        self.replan_if_cheap();
    }

    fn replan_if_cheap(&mut self) {
        let cells = self.replanned_cells + self.state.nodes.slots();
        if cells <= MOST_CELLS_FOR_PROMPT_REPLANNING {
            self.victims_changed |= std::mem::take(&mut self.victims_are_filtered);
            self.reconsider_victims();
            self.replanned_cells = cells;
        } else if self.replanned_cells <= MOST_CELLS_FOR_PROMPT_REPLANNING && self.reconsider_victims() {
            // Plans that failed in earlier calls are now open, as under a full scan they were from the start.
            self.replanned_cells = cells;
        }
    }

    /// Returns whether anything has changed since preemption was last tried.
    fn reconsider_victims(&mut self) -> bool {
        let changed = std::mem::take(&mut self.victims_changed);
        if changed {
            self.wake(RequeueEvent::Victims);
        }
        changed
    }

    pub(super) fn backing_off_on_fault<T>(
        &mut self,
        ask: AskId,
        work: impl FnOnce(&mut Self) -> Answer<T>,
    ) -> Answer<T> {
        self.state.member_on_trial = None;
        let result = work(self);
        if matches!(result, Err(Fault::Plugin)) {
            self.back_off(self.state.member_on_trial.unwrap_or(ask));
        }
        result
    }

    pub(super) fn sign(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<()> {
        if self.state.asks[ask].status != Status::Pending || self.signature(ask).is_some() {
            return Ok(());
        }
        if self.backoff_until(ask).is_none() {
            if self.state.pipeline.orders_asks {
                self.state.asks[ask].rank = host.order_ask(&self.state, ask)?;
            }
            self.waiting.entry(ask).signature = Some(self.ranker.sign(&self.state, host, ask)?);
        }
        self.requeue(ask);
        Ok(())
    }

    fn refresh_order(&mut self, host: &mut dyn Host) -> Answer<()> {
        if std::mem::take(&mut self.capacity_changed) {
            self.requeue_hold_candidates();
            let by_share = self.state.queues.iter().filter(|(_, queue)| queue.settings.app_order == AppOrder::Drf);
            self.stale_apps.extend(by_share.flat_map(|(_, queue)| queue.apps.values().copied()));
        }
        while let Some(id) = self.stale_apps.pop_first() {
            if self.state.apps[id].pending.is_empty() {
                continue;
            }
            // An application whose rank fails keeps its last one.
            let rank = self.state.pipeline.orders_apps.then(|| host.order_app(&self.state, id));
            if let Some(Ok(rank)) = &rank {
                self.state.apps[id].rank = rank.clone();
            }
            let key = self.state.app_order(id);
            if key != self.state.apps[id].key {
                self.state.apps[id].key = key;
                self.backlogs.iter_mut().for_each(|backlog| backlog.rekey_app(&self.state, id));
            }
            if rank == Some(Err(Fault::Interrupt)) {
                self.stale_apps.insert(id);
            }
            rank.transpose()?;
        }
        while let Some(queue) = self.state.queues.pop_stale() {
            self.state.queues[queue].key = self.state.queue_order(queue);
            self.backlogs.iter_mut().for_each(|backlog| backlog.rekey_queue(&self.state, queue));
        }
        Ok(())
    }

    fn front(&mut self) -> Option<(Pass, AskId)> {
        self.state.partitions.iter().find_map(|(_, partition)| {
            let mut busy = Pass::ALL.into_iter().zip(&mut self.backlogs).filter(|(_, backlog)| !backlog.is_empty());
            busy.find_map(|(pass, backlog)| Some((pass, backlog.front(&self.state, partition.root)?)))
        })
    }

    fn park(&mut self, pass: Pass, ask: AskId, block: Block) {
        if pass == Pass::Normal && block.block_key == BlockKey::Singleton(ask) {
            self.history_mut(ask).alone = true;
            self.requeue(ask);
        }
        // Its like would otherwise follow it one at a time, and come back one at a time once a slot is free.
        if let (&BlockKey::Slot(quota), Some(equivalence_key)) = (&block.block_key, self.equivalence_key(ask)) {
            let (leaf, alike) = (self.state.leaf_of(ask), BlockKey::Shared(equivalence_key, Some(quota)));
            self.backlogs[pass as usize].close(&self.state, leaf, alike, RequeueEvent::Slot(quota));
        }
        self.backlogs[pass as usize].park(&self.state, ask, block);
    }

    /// Only at the start and after a decision, so that a plugin that invalidates as it refuses cannot keep us here.
    fn requeue_uncacheable(&mut self, host: &mut dyn Host) {
        self.wake_for_invalidations(host);
        self.wake(RequeueEvent::Anything);
        self.backfill.retry_quota_or_hook_blocked();
    }

    fn wake_for_invalidations(&mut self, host: &mut dyn Host) {
        self.ranker.apply_invalidations(&mut self.state, host);
        let Some(invalidated) = self.ranker.take_invalidated() else { return };
        if invalidated.everything {
            self.wake_all();
            self.must_sign_again = true;
        }
        for name in invalidated.nodes {
            if let Some(node) = self.state.nodes.find(&name) {
                self.node_changed(node, NodeChange::Opened);
            }
        }
    }

    /// Signing all that waits is too dear to do after each decision, so it is done between calls only.
    pub(super) fn absorb_invalidations(&mut self, host: &mut dyn Host) {
        self.wake_for_invalidations(host);
        if std::mem::take(&mut self.must_sign_again) {
            self.all_pending().into_iter().for_each(|ask| self.unsign(ask));
        }
    }

    pub(super) fn attempt(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Attempt> {
        let signature = match self.signature(ask) {
            Some(signature) => signature.clone(),
            None => self.ranker.sign(&self.state, host, ask)?,
        };
        Attempt::new(&self.state, host, ask, signature)
    }

    /// What holds the ask back before nodes come into it, with the excess if that is what it is.
    pub(super) fn quota_block(&self, ask: AskId) -> Option<(Block, Option<Excess>)> {
        if let Some(quota) = self.state.lacks_slot(self.state.asks[ask].owner()) {
            return Some((Block::new(BlockKey::Slot(quota), RequeueEvent::Slot(quota)), None));
        }
        self.state.first_excess(ask).map(|excess| (self.block_on_excess(ask, excess), Some(excess)))
    }

    fn try_normal(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<AttemptResult> {
        let (block, nodes_tried) = match self.quota_block(ask) {
            Some((block, Some(Excess { quota: Quota::Queue(_), .. }))) => (block, false),
            Some((block, _)) => return Ok(AttemptResult::Blocked(block)),
            None => match self.try_nodes(host, ask)? {
                AttemptResult::Blocked(block) => (block, true),
                done => return Ok(done),
            },
        };
        if self.state.switches.preemption == Preemption::Yunikorn && self.may_preempt(ask) {
            return self.try_preemption(host, ask, block, nodes_tried);
        }
        match self.can_make_room(ask).then(|| self.group_of(ask)) {
            Some(Ok(group)) => self.handle_unschedulable(host, &group, block, nodes_tried),
            _ => Ok(AttemptResult::Blocked(block)),
        }
    }
}
