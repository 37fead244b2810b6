//! YuniKorn tries to preempt for an ask every 15 s. With the `punctual` switch, as in a simulation, these retries are
//! suspended after a failure until something changes that could yield victims.

use crate::backlog::{Block, RequeueEvent};
use crate::engine::pending::PREEMPT_EVERY;
use crate::engine::{AttemptResult, Engine};
use crate::preemption::YunikornPreemptor;
use crate::prelude::*;

impl Engine {
    /// `block` is why the ask cannot start without preempting.
    pub(crate) fn try_preemption(
        &mut self,
        host: &mut dyn Host,
        ask: AskId,
        mut block: Block,
        nodes_tried: bool,
    ) -> Answer<AttemptResult> {
        let attempt = self.attempt(host, ask)?;
        let plan = YunikornPreemptor::new(&mut self.state, &mut self.ranker, host, &attempt).for_queue(nodes_tried)?;
        if plan.is_none() && self.is_retry_suspended(ask) {
            block.events.push(RequeueEvent::Victims);
            return Ok(AttemptResult::Blocked(block));
        }
        self.resume_retries(ask);
        if self.may_preempt(ask) {
            self.retry_state_mut(ask).last_preemption = Some(self.state.now);
            if let Some(plan) = plan {
                return Ok(self.apply_preemption(ask, plan));
            }
            let is_like_its_class = attempt.signature.is_signed(&self.state)
                && !self.state.pipeline.orders_victims
                && self.state.asks[ask].reserved_node.is_none();
            self.retry_state_mut(ask).retry_suspended = self.state.switches.punctual && is_like_its_class;
        }
        self.requeue(ask);
        Ok(AttemptResult::Requeued)
    }

    pub(crate) fn is_retry_suspended(&self, ask: AskId) -> bool {
        self.retry_state(ask).is_some_and(|retry| retry.retry_suspended)
    }

    /// Resume the 15 s retries as if every earlier one had been made and failed. The caller requeues the ask.
    pub(crate) fn resume_retries(&mut self, ask: AskId) {
        if self.is_retry_suspended(ask) {
            let now = self.state.now;
            let retry = self.retry_state_mut(ask);
            retry.last_preemption = retry.last_preemption.map(|last| last.last_tick_before(now, PREEMPT_EVERY));
            retry.retry_suspended = false;
        }
    }
}
