//! Where a pending ask is filed, which follows from its state and the time.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::timers::Timer;
use super::{Engine, Pass};
use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::{LedgerState, Status};
use crate::backlog::{ClassKey, EquivalenceKey};
use crate::config::{Preemption, Reservations, Shares};
use crate::error::{Discrepancy, verify};
use crate::interner::Interned;
use crate::output::EventKind;
use crate::ranking::Signature;
use crate::time::Time;

const RESERVE_AFTER: Time = Time::seconds(2);
pub(super) const PREEMPT_EVERY: Time = Time::seconds(15);
const MAX_BACKOFF_SECONDS: i64 = 60;
const MAX_LOGGED_REASONS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Waiting {
    pub signature: Option<Interned<Signature>>,
    /// Most asks are placed before they have any.
    history: Option<Box<RetryState>>,
}

#[derive(Debug, Default)]
pub(super) struct RetryState {
    /// It was refused for reasons of its own, so it speaks for no other ask.
    pub alone: bool,
    pub backoff_until: Option<Time>,
    backoffs: u32,
    pub last_preemption: Option<Time>,
    pub has_preempted: bool,
    /// A hook refused some member at the last try of the gang that it led.
    pub gang_was_refused: bool,
    /// It has no timer for its next attempt to preempt, and waits with its like until one could succeed.
    pub retry_suspended: bool,
    /// How many holds have come to nothing, and the nodes of the last.
    pub expired_holds: u32,
    pub avoid: Arc<[NodeId]>,
    /// The nodes that refused it after it had waited for their room.
    pub excluded_nodes: Arc<[NodeId]>,
    pub refusals: Vec<(Name, u64)>,
}

impl Engine {
    pub(super) fn history(&self, ask: AskId) -> Option<&RetryState> {
        self.waiting.get(ask)?.history.as_deref()
    }

    pub(super) fn history_mut(&mut self, ask: AskId) -> &mut RetryState {
        self.waiting.entry(ask).history.get_or_insert_default()
    }

    /// Asks become pending, for the first time or again. They differ in nothing but their keys.
    pub(super) fn start_waiting(&mut self, asks: &[AskId]) {
        self.unsigned.reserve(asks.len());
        for &ask in asks {
            self.state.asks[ask].status = Status::Pending;
            self.unsigned.push_back(self.ask_ref(ask));
        }
        asks.first().into_iter().for_each(|&ask| self.count_pending(ask, asks.len() as i64));
    }

    pub(super) fn stop_waiting(&mut self, ask: AskId) {
        self.dequeue(ask);
        self.timers.clear(Timer::Ask(ask));
        self.unreserve(ask);
        self.count_pending(ask, -1);
    }

    fn count_pending(&mut self, ask: AskId, times: i64) {
        if self.state.count_pending(ask, times) || self.state.pipeline.orders_apps {
            self.stale_apps.insert(self.state.asks[ask].owner());
        }
        // What each queue deserves depends on what the others want.
        self.victims_changed |= self.state.switches.shares == Shares::Weighted;
    }

    pub(super) fn all_pending(&self) -> Vec<AskId> {
        let pending = self.state.asks.iter().filter(|(_, ask)| ask.status == Status::Pending).map(|(id, _)| id);
        self.state.by_arrival(&pending.collect::<Vec<_>>())
    }

    /// Have a pending ask signed again.
    pub(super) fn unsign(&mut self, ask: AskId) {
        self.dequeue(ask);
        self.requeue(ask);
    }

    fn dequeue(&mut self, ask: AskId) {
        self.backlogs.iter_mut().for_each(|backlog| backlog.remove(&self.state, ask));
        self.list_for_backfill(ask, false);
        self.waiting.entry(ask).signature = None;
    }

    /// Put a pending ask where it now belongs.
    pub(super) fn requeue(&mut self, ask: AskId) {
        let classes = self.classes(ask);
        for (backlog, class) in self.backlogs.iter_mut().zip(&classes) {
            match *class {
                Some(class) => backlog.file(&self.state, ask, class),
                None => backlog.remove(&self.state, ask),
            }
        }
        if self.state.switches.reservations == Reservations::Hold && self.state.asks[ask].options.duration.is_some() {
            let waits_plainly = !self.is_grouped(ask) && classes[Pass::Normal as usize].is_some();
            self.list_for_backfill(ask, waits_plainly);
        }
        if self.backoff_until(ask).is_none() && self.signature(ask).is_none() {
            self.unsigned.push_back(self.ask_ref(ask));
        }
        self.timers.clear(Timer::Ask(ask));
        if self.next_milestone(ask).is_some() {
            self.untimed.push(self.ask_ref(ask));
        }
    }

    pub(super) fn set_ask_timers(&mut self) {
        for reference @ (ask, _) in std::mem::take(&mut self.untimed) {
            if self.still_there(reference)
                && self.state.asks[ask].status == Status::Pending
                && let Some(due) = self.next_milestone(ask)
            {
                self.timers.set(Timer::Ask(ask), due);
            }
        }
    }

    /// Leave an ask out of the cycles for a second, and for twice as long each further time.
    pub(super) fn back_off(&mut self, ask: AskId) {
        let now = self.state.now;
        let history = self.history_mut(ask);
        history.backoff_until = Some(now + Time::seconds(MAX_BACKOFF_SECONDS.min(1 << history.backoffs.min(32))));
        history.backoffs = history.backoffs.saturating_add(1);
        self.unreserve(ask);
        self.drop_earmark(ask);
        self.requeue(ask);
    }

    pub(super) fn log_refusal(&mut self, ask: AskId, node: NodeId, reason: Name) {
        let log = &mut self.history_mut(ask).refusals;
        if let Some((_, count)) = log.iter_mut().find(|(known, _)| *known == reason) {
            *count += 1;
        } else if log.len() < MAX_LOGGED_REASONS {
            log.push((reason.clone(), 1));
            self.report_ask(EventKind::AskRefused, ask, Some(node), Some(reason));
        }
    }

    pub fn refusals(&self, ask: AskId) -> &[(Name, u64)] {
        self.history(ask).map_or(&[], |history| &history.refusals)
    }

    pub(super) fn signature(&self, ask: AskId) -> Option<&Interned<Signature>> {
        self.waiting.get(ask)?.signature.as_ref()
    }

    pub(super) fn backoff_until(&self, ask: AskId) -> Option<Time> {
        self.history(ask)?.backoff_until.filter(|&until| until > self.state.now)
    }

    pub(super) fn may_reserve(&self, ask: AskId) -> bool {
        self.reserves_from(ask).is_some_and(|from| from <= self.state.now)
    }

    pub(super) fn may_preempt(&self, ask: AskId) -> bool {
        self.preempts_from(ask).is_some_and(|from| from <= self.state.now)
    }

    #[inline(always)]
    pub(super) fn equivalence_key(&self, ask: AskId) -> Option<EquivalenceKey> {
        let preempts_at = self.may_preempt(ask).then_some(self.state.asks[ask].options.priority);
        Some(EquivalenceKey {
            signature: self.signature(ask)?.serial(),
            may_reserve: self.may_reserve(ask),
            preempts_at,
        })
    }

    /// Whether what becomes of this ask says nothing about others like it.
    #[inline(always)]
    pub(super) fn needs_own_class(&self, id: AskId) -> bool {
        let options = &self.state.asks[id].options;
        let preempts_by_the_clock =
            || self.state.switches.preemption == Preemption::Yunikorn && !self.is_retry_suspended(id);
        options.required_node().is_some()
            || options.nominated_node().is_some()
            || self.has_post_filter(id)
            || self.is_grouped(id)
            || self.history(id).is_some_and(|history| !history.excluded_nodes.is_empty())
            || (self.may_preempt(id) && (preempts_by_the_clock() || self.state.app_of(id).gang.is_some()))
    }

    /// For each pass that the ask takes part in.
    #[inline(always)]
    fn classes(&self, id: AskId) -> [Option<ClassKey>; Pass::ALL.len()] {
        if self.signature(id).is_none() || self.backoff_until(id).is_some() {
            return [None; Pass::ALL.len()];
        }
        let (is_reserved, alone) = (self.state.asks[id].reserved_node.is_some(), ClassKey::Singleton(id));
        let (is_pipelined, replaces) =
            (self.earmark_of(id) == Some(LedgerState::Pipelined), self.awaited_group(id).is_some());
        let own = if self.awaits_gang(id) { ClassKey::Gang } else { alone };
        let normal = if replaces || is_pipelined || (is_reserved && !self.may_preempt(id)) {
            None
        } else if self.needs_own_class(id) || self.history(id).is_some_and(|it| it.alone) {
            Some(own)
        } else {
            self.equivalence_key(id).map(ClassKey::Shared)
        };
        [(is_reserved || is_pipelined).then_some(own), replaces.then_some(alone), normal]
    }

    #[inline(always)]
    fn reserves_from(&self, id: AskId) -> Option<Time> {
        let ask = &self.state.asks[id];
        match self.state.switches.reservations {
            Reservations::None => None,
            Reservations::Hold => Some(ask.created + self.state.switches.hold_after),
            Reservations::Node => {
                let is_free = ask.reserved_node.is_none() && ask.options.required_node().is_none();
                (is_free && self.state.app_of(id).gang.is_none()).then(|| ask.created + RESERVE_AFTER + Time::TICK)
            }
        }
    }

    #[inline(always)]
    fn preempts_from(&self, id: AskId) -> Option<Time> {
        let state = &self.state;
        let is_allowed = state.asks[id].options.allow_preempt_other && state.partitions[state.partition_of(id)].preempt;
        if is_allowed { self.policy_preempts_from(id) } else { None }
    }

    fn policy_preempts_from(&self, id: AskId) -> Option<Time> {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let (leaf, history) = (&state.queues[state.leaf_of(id)].settings, self.history(id));
        let waited = ask.created + leaf.preemption_delay;
        match state.switches.preemption {
            Preemption::None => None,
            Preemption::Priority => Some(Time::ZERO),
            Preemption::Reclaim => {
                let has_grounds =
                    !leaf.guaranteed.is_empty() || leaf.preempt_within || state.switches.shares == Shares::Weighted;
                has_grounds.then_some(waited)
            }
            Preemption::Yunikorn => {
                let is_barred = state.is_pinned(id)
                    || state.app_of(id).gang.is_some()
                    || history.is_some_and(|it| it.has_preempted);
                let last =
                    history.filter(|history| !history.retry_suspended).and_then(|history| history.last_preemption);
                (!is_barred).then(|| last.map_or(waited, |last| waited.max(last + PREEMPT_EVERY)))
            }
        }
    }

    fn next_milestone(&self, ask: AskId) -> Option<Time> {
        let coming_of_age = || [self.reserves_from(ask), self.preempts_from(ask)].into_iter().flatten();
        self.backoff_until(ask).or_else(|| coming_of_age().filter(|&time| time > self.state.now).min())
    }

    pub(super) fn audit_waiting(&self) -> Result<(), Discrepancy> {
        let queued: FxHashSet<_> = self.unsigned.iter().chain(&self.untimed).copied().collect();
        for (id, ask) in self.state.asks.iter() {
            let (key, pending) = (&ask.key, ask.status == Status::Pending);
            let is_regrouped = ask.app.is_some_and(|app| self.regrouped.contains(&app));
            for pass in Pass::ALL {
                let expected = if pending { self.classes(id)[pass as usize] } else { None };
                let is_filed = self.backlogs[pass as usize].class_of(id) == expected;
                verify!(is_filed || is_regrouped, "ask {key} is misfiled in {pass:?}");
            }
            let has_earmark = ask.ledger_state().is_some_and(LedgerState::is_earmark);
            verify!(!has_earmark || self.earmarked_with(id).contains(&id), "ask {key} has a stray claim");
            if pending && !queued.contains(&self.ask_ref(id)) {
                let timed = self.timers.is_set(Timer::Ask(id));
                verify!(timed == self.next_milestone(id).is_some(), "ask {key} has the wrong timer");
                verify!(timed || self.signature(id).is_some(), "ask {key} will never be signed");
            }
        }
        let is_current = |app| !self.capacity_changed && !self.stale_apps.contains(&app);
        for (id, app) in self.state.apps.iter().filter(|&(id, _)| is_current(id)) {
            let key = self.state.app_order(id);
            verify!(app.pending.is_empty() || app.key == key, "application {} is out of order", app.spec.name);
        }
        Ok(())
    }
}
