//! What the queue remembers of an ask's failed attempts, and its backoff.

use std::sync::Arc;

use crate::engine::Engine;
use crate::host::Fault;
use crate::output::EventKind;
use crate::prelude::*;

const MAX_BACKOFF_SECONDS: i64 = 60;
const MAX_LOGGED_REASONS: usize = 64;

#[derive(Clone, Debug, Default)]
pub(crate) struct RetryState {
    /// An unsigned hook refused the ask, so its result says nothing about other asks of its signature.
    pub(super) is_singleton: bool,
    backoff_until: Option<Time>,
    backoffs: u32,
    refusals: Vec<(Name, u64)>,
    pub last_preemption: Option<Time>,
    pub has_preempted: bool,
    /// A hook refused some member at the last attempt of the gang that this ask led.
    pub gang_was_refused: bool,
    /// The ask has no timer for its next attempt to preempt. It is parked with its class until one could succeed.
    pub retry_suspended: bool,
    /// How many of the ask's holds have timed out, and the nodes of the last one.
    pub expired_holds: u32,
    pub last_held_nodes: Arc<[NodeId]>,
    /// The ask gets no hold until other jobs have had their turn at the head.
    pub sits_out: bool,
    /// Nodes that refused the ask after it had waited for their room. It does not wait for them again.
    pub excluded: Arc<[NodeId]>,
}

impl Engine {
    pub(crate) fn retry_state(&self, ask: AskId) -> Option<&RetryState> {
        self.queue.asks.get(ask)?.retry_state.as_deref()
    }

    pub(crate) fn retry_state_mut(&mut self, ask: AskId) -> &mut RetryState {
        self.queue.asks.entry(ask).retry_state.get_or_insert_default()
    }

    /// Leave an ask out of the cycles for a second, and for twice as long each further time.
    pub(crate) fn back_off(&mut self, ask: AskId) {
        let now = self.state.now;
        let retry = self.retry_state_mut(ask);
        retry.backoff_until = Some(now + Time::seconds(MAX_BACKOFF_SECONDS.min(1 << retry.backoffs.min(32))));
        retry.backoffs = retry.backoffs.saturating_add(1);
        self.backoff_until(ask).into_iter().for_each(|until| self.wake_plans_at(until));
        self.unreserve_node(ask);
        self.drop_earmark(ask);
        self.requeue(ask);
    }

    pub(crate) fn backoff_until(&self, ask: AskId) -> Option<Time> {
        self.retry_state(ask)?.backoff_until.filter(|&until| until > self.state.now)
    }

    pub(crate) fn log_refusal(&mut self, ask: AskId, node: NodeId, reason: Name) {
        let log = &mut self.retry_state_mut(ask).refusals;
        if let Some((_, count)) = log.iter_mut().find(|(known, _)| *known == reason) {
            *count += 1;
        } else if log.len() < MAX_LOGGED_REASONS {
            log.push((reason.clone(), 1));
            self.report_ask(EventKind::AskRefused, ask, Some(node), Some(reason));
        }
    }

    pub fn refusals(&self, ask: AskId) -> &[(Name, u64)] {
        self.retry_state(ask).map_or(&[], |retry| &retry.refusals)
    }

    pub(crate) fn backing_off_on_fault<T>(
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
}
