//! YuniKorn's attempts to preempt, one every 15 s. Under a punctual driver, a backlog sleeps through the hopeless ones.

use super::Engine;
use super::cycle::AttemptResult;
use super::waiting::PREEMPT_EVERY;
use crate::arena::AskId;
use crate::backlog::{Block, RequeueEvent};
use crate::host::{Answer, Host};
use crate::preemption::YunikornPreemptor;

impl Engine {
    /// `block` is what holds the ask back otherwise.
    pub(super) fn try_preemption(
        &mut self,
        host: &mut dyn Host,
        ask: AskId,
        mut block: Block,
        nodes_tried: bool,
    ) -> Answer<AttemptResult> {
        let attempt = self.attempt(host, ask)?;
        let eviction = YunikornPreemptor::new(&mut self.state, host, &attempt).for_queue(nodes_tried)?;
        if eviction.is_none() && self.is_retry_suspended(ask) {
            block.watches.push(RequeueEvent::Victims);
            return Ok(AttemptResult::Blocked(block));
        }
        self.resume_retries(ask);
        if self.may_preempt(ask) {
            self.history_mut(ask).last_preemption = Some(self.state.now);
            if let Some(eviction) = eviction {
                return Ok(self.evict_for(ask, eviction));
            }
            let fares_like_others = attempt.is_signed(&self.state)
                && !self.state.pipeline.orders_victims
                && self.state.asks[ask].reserved_node.is_none();
            self.history_mut(ask).retry_suspended = self.state.switches.punctual && fares_like_others;
        }
        self.requeue(ask);
        Ok(AttemptResult::Requeued)
    }

    pub(super) fn is_retry_suspended(&self, ask: AskId) -> bool {
        self.history(ask).is_some_and(|history| history.retry_suspended)
    }

    /// Take up the beat, as if every attempt before this instant had been made. The caller refiles the ask.
    pub(super) fn resume_retries(&mut self, ask: AskId) {
        if self.is_retry_suspended(ask) {
            let now = self.state.now;
            let history = self.history_mut(ask);
            history.last_preemption = history.last_preemption.map(|last| last.last_beat_before(now, PREEMPT_EVERY));
            history.retry_suspended = false;
        }
    }
}
