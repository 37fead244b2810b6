//! Which passes and equivalence class a pending ask belongs to, which follows from its state and the time.

use crate::backlog::{ClassKey, EquivalenceKey};
use crate::config::{Preemption, Reservations, Shares};
use crate::engine::{Engine, Pass};
use crate::prelude::*;

const RESERVE_AFTER: Time = Time::seconds(2);
pub(crate) const PREEMPT_EVERY: Time = Time::seconds(15);

impl Engine {
    /// Whether the ask is old enough for a hold, or for a reservation.
    pub(crate) fn may_keep_room(&self, ask: AskId) -> bool {
        self.keeps_room_from(ask).is_some_and(|from| from <= self.state.now)
    }

    pub(crate) fn may_preempt(&self, ask: AskId) -> bool {
        self.preempts_from(ask).is_some_and(|from| from <= self.state.now)
    }

    /// Whether the pending ask's gang has its minimum without it. Nothing is evicted for such a member.
    pub(crate) fn is_spare_member(&self, ask: AskId) -> bool {
        self.state.app_of(ask).asks_only_for_spares()
    }

    #[inline(always)]
    pub(crate) fn equivalence_key(&self, ask: AskId) -> Option<EquivalenceKey> {
        let preemptor_priority = self.may_preempt(ask).then_some(self.state.asks[ask].options.priority);
        Some(EquivalenceKey {
            signature: self.signature(ask)?.serial(),
            may_keep_room: self.may_keep_room(ask),
            preemptor_priority,
        })
    }

    /// Whether the result of an attempt for this ask says nothing about other asks of its signature.
    #[inline(always)]
    pub(crate) fn needs_own_class(&self, id: AskId) -> bool {
        let options = &self.state.asks[id].options;
        let preempts_by_the_clock =
            || self.state.switches.preemption == Preemption::Yunikorn && !self.is_retry_suspended(id);
        let preempts_for_its_app = || self.is_member(id) || self.state.switches.compares_applications();
        options.required_node().is_some()
            || options.nominated_node().is_some()
            || self.has_post_filter(id)
            || self.needs_layout(id)
            || self.retry_state(id).is_some_and(|retry| !retry.excluded.is_empty())
            || (self.may_preempt(id) && (preempts_by_the_clock() || preempts_for_its_app()))
    }

    /// The ask's class in each pass, or `None` for a pass that it takes no part in.
    #[inline(always)]
    pub(crate) fn classes(&self, id: AskId) -> [Option<ClassKey>; Pass::ALL.len()] {
        if self.signature(id).is_none() || self.backoff_until(id).is_some() {
            return [None; Pass::ALL.len()];
        }
        let (is_reserved, alone) = (self.state.asks[id].reserved_node.is_some(), ClassKey::Singleton(id));
        let (is_pipelined, replaces) =
            (self.earmark_of(id) == Some(LedgerState::Pipelined), self.awaited_group(id).is_some());
        if self.is_left_to_plans(id) {
            return [None, replaces.then_some(alone), None];
        }
        let own = if self.awaits_gang(id) { ClassKey::Gang } else { alone };
        let normal = if replaces || is_pipelined || (is_reserved && !self.may_preempt(id)) {
            None
        } else if self.needs_own_class(id) || self.retry_state(id).is_some_and(|it| it.is_singleton) {
            Some(own)
        } else {
            self.equivalence_key(id).map(ClassKey::Shared)
        };
        [(is_reserved || is_pipelined).then_some(own), replaces.then_some(alone), normal]
    }

    #[inline(always)]
    fn keeps_room_from(&self, id: AskId) -> Option<Time> {
        let ask = &self.state.asks[id];
        match self.state.switches.reservations {
            _ if self.is_exclusive(id) => None,
            Reservations::None => None,
            Reservations::Hold if self.retry_state(id).is_some_and(|retry| retry.sits_out) => None,
            Reservations::Hold => Some(ask.created + self.state.switches.hold_after),
            Reservations::Node => {
                let is_free = ask.reserved_node.is_none() && ask.options.required_node().is_none();
                (is_free && self.state.app_of(id).gang.is_none()).then(|| ask.created + RESERVE_AFTER + Time::TICK)
            }
        }
    }

    #[inline(always)]
    pub(crate) fn preempts_from(&self, id: AskId) -> Option<Time> {
        let state = &self.state;
        let is_allowed = state.asks[id].options.allow_preempt_other && state.partitions[state.partition_of(id)].preempt;
        if is_allowed && !self.is_exclusive(id) { self.policy_preempts_from(id) } else { None }
    }

    fn policy_preempts_from(&self, id: AskId) -> Option<Time> {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let (leaf, retry) = (&state.queues[state.leaf_of(id)].settings, self.retry_state(id));
        let waited = ask.created + leaf.preemption_delay;
        match state.switches.preemption {
            Preemption::None => None,
            _ if self.is_spare_member(id) => None,
            Preemption::Priority => Some(Time::ZERO),
            Preemption::Reclaim => {
                let by_priority = leaf.preempt_within || state.switches.priority_across;
                let has_grounds =
                    by_priority || !leaf.guaranteed.is_empty() || state.switches.shares != Shares::Guarantee;
                has_grounds.then_some(waited)
            }
            Preemption::Yunikorn => {
                let is_barred =
                    state.is_pinned(id) || state.app_of(id).gang.is_some() || retry.is_some_and(|it| it.has_preempted);
                let last = retry.filter(|retry| !retry.retry_suspended).and_then(|retry| retry.last_preemption);
                (!is_barred).then(|| last.map_or(waited, |last| waited.max(last + PREEMPT_EVERY)))
            }
        }
    }

    pub(crate) fn next_retry_deadline(&self, ask: AskId) -> Option<Time> {
        let thresholds = || [self.keeps_room_from(ask), self.preempts_from(ask)].into_iter().flatten();
        self.backoff_until(ask).or_else(|| thresholds().filter(|&time| time > self.state.now).min())
    }
}
