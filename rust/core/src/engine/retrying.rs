//! YuniKorn's attempts to preempt, one every 15 s. Under a punctual driver, a backlog sleeps through the hopeless ones.

use super::Engine;
use super::cycle::Attempt;
use super::waiting::PREEMPT_EVERY;
use crate::arena::AskId;
use crate::backlog::{Block, Watch};
use crate::host::{Answer, Host};
use crate::preemption::Planner;

impl Engine {
    /// `block` is what holds the ask back otherwise.
    pub(super) fn try_preemption(
        &mut self,
        host: &mut dyn Host,
        ask: AskId,
        mut block: Block,
        nodes_tried: bool,
    ) -> Answer<Attempt> {
        let plan = self.plan(host, ask)?;
        let eviction = Planner::new(&mut self.state, host, &plan).for_queue(nodes_tried)?;
        if eviction.is_none() && self.is_dormant(ask) {
            block.watches.push(Watch::Victims);
            return Ok(Attempt::Blocked(block));
        }
        self.end_dormancy(ask);
        if self.may_preempt(ask) {
            self.history_mut(ask).last_preemption = Some(self.state.now);
            if let Some(eviction) = eviction {
                return Ok(self.evict(ask, eviction));
            }
            let fares_like_others = plan.is_signed(&self.state)
                && !self.state.pipeline.orders_victims
                && self.state.asks[ask].reservation.is_none();
            self.history_mut(ask).dormant = self.state.switches.punctual && fares_like_others;
        }
        self.refile(ask);
        Ok(Attempt::Refiled)
    }

    pub(super) fn is_dormant(&self, ask: AskId) -> bool {
        self.history(ask).is_some_and(|history| history.dormant)
    }

    /// Take up the beat, as if every attempt before this instant had been made. The caller refiles the ask.
    pub(super) fn end_dormancy(&mut self, ask: AskId) {
        if self.is_dormant(ask) {
            let now = self.state.now;
            let history = self.history_mut(ask);
            history.last_preemption = history.last_preemption.map(|last| last.last_beat_before(now, PREEMPT_EVERY));
            history.dormant = false;
        }
    }
}
