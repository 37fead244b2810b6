//! Where a pending ask is filed, which follows from its state and the time.

use super::timers::Timer;
use super::{Engine, Pass};
use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::Status;
use crate::backlog::Class;
use crate::config::{Preemption, Reservations};
use crate::error::{Discrepancy, verify};
use crate::interner::Interned;
use crate::output::EventKind;
use crate::ranking::Signature;
use crate::time::Time;

const RESERVE_AFTER: Time = Time::seconds(2);
const PREEMPT_EVERY: Time = Time::seconds(15);
const LONGEST_ASIDE: i64 = 60;
const MAX_LOGGED_REASONS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Waiting {
    pub signature: Option<Interned<Signature>>,
    /// Most asks are placed before they have any.
    history: Option<Box<History>>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// It was refused for reasons of its own, so it speaks for no other ask.
    pub alone: bool,
    pub aside_until: Option<Time>,
    times_aside: u32,
    pub last_preemption: Option<Time>,
    pub has_preempted: bool,
    pub refusals: Vec<(Name, u64)>,
}

impl Engine {
    pub(super) fn history(&self, ask: AskId) -> Option<&History> {
        self.waiting.get(ask)?.history.as_deref()
    }

    pub(super) fn history_mut(&mut self, ask: AskId) -> &mut History {
        self.waiting.entry(ask).history.get_or_insert_default()
    }

    /// An ask becomes pending, for the first time or again.
    pub(super) fn start_waiting(&mut self, ask: AskId) {
        self.state.asks[ask].status = Status::Pending;
        self.state.count_pending(ask, 1);
        self.stale_apps.insert(self.state.asks[ask].owner());
        self.unsigned.push_back(self.ask_ref(ask));
    }

    pub(super) fn stop_waiting(&mut self, ask: AskId) {
        self.backlogs.iter_mut().for_each(|backlog| backlog.remove(&self.state, ask));
        self.waiting.entry(ask).signature = None;
        self.timers.clear(Timer::Ask(ask));
        self.unreserve(ask);
        self.state.count_pending(ask, -1);
        self.stale_apps.insert(self.state.asks[ask].owner());
    }

    /// Put a pending ask where it now belongs.
    pub(super) fn refile(&mut self, ask: AskId) {
        for pass in Pass::ALL {
            let (class, backlog) = (self.class(ask, pass), &mut self.backlogs[pass as usize]);
            if backlog.class_of(ask) != class {
                backlog.remove(&self.state, ask);
                class.into_iter().for_each(|class| backlog.insert(&self.state, ask, class));
            }
        }
        if self.aside_until(ask).is_none() && self.signature(ask).is_none() {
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
    pub(super) fn set_aside(&mut self, ask: AskId) {
        let now = self.state.now;
        let history = self.history_mut(ask);
        history.aside_until = Some(now + Time::seconds(LONGEST_ASIDE.min(1 << history.times_aside.min(32))));
        history.times_aside = history.times_aside.saturating_add(1);
        self.unreserve(ask);
        self.refile(ask);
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

    pub(super) fn aside_until(&self, ask: AskId) -> Option<Time> {
        self.history(ask)?.aside_until.filter(|&until| until > self.state.now)
    }

    pub(super) fn may_reserve(&self, ask: AskId) -> bool {
        self.reserves_from(ask).is_some_and(|from| from <= self.state.now)
    }

    pub(super) fn may_preempt(&self, ask: AskId) -> bool {
        self.preempts_from(ask).is_some_and(|from| from <= self.state.now)
    }

    fn class(&self, id: AskId, pass: Pass) -> Option<Class> {
        let serial = self.signature(id).filter(|_| self.aside_until(id).is_none())?.serial();
        let (ask, alone) = (&self.state.asks[id], Some(Class::Alone(id)));
        match pass {
            Pass::Reserved => alone.filter(|_| ask.reservation.is_some()),
            Pass::Replacement => alone.filter(|_| self.awaited_group(id).is_some()),
            Pass::Normal if self.awaited_group(id).is_some() => None,
            Pass::Normal if self.may_preempt(id) => alone,
            Pass::Normal if ask.reservation.is_some() => None,
            Pass::Normal if ask.options.required_node.is_some() || self.history(id).is_some_and(|it| it.alone) => alone,
            Pass::Normal => Some(Class::Signature { serial, may_reserve: self.may_reserve(id) }),
        }
    }

    fn reserves_from(&self, ask: AskId) -> Option<Time> {
        let ask = &self.state.asks[ask];
        let free = ask.reservation.is_none() && ask.options.required_node.is_none();
        (free && self.state.switches.reservations == Reservations::Node)
            .then(|| ask.created + RESERVE_AFTER + Time::TICK)
    }

    fn preempts_from(&self, id: AskId) -> Option<Time> {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        if !ask.options.allow_preempt_other
            || ask.options.required_node.is_some()
            || state.switches.preemption == Preemption::None
            || !state.partitions[state.partition_of(id)].preempt
            || self.history(id).is_some_and(|history| history.has_preempted)
        {
            return None;
        }
        let waited = ask.created + state.queues[state.leaf_of(id)].settings.preemption_delay;
        let last = self.history(id).and_then(|history| history.last_preemption);
        Some(last.map_or(waited, |last| waited.max(last + PREEMPT_EVERY)))
    }

    fn next_milestone(&self, ask: AskId) -> Option<Time> {
        let coming_of_age = || [self.reserves_from(ask), self.preempts_from(ask)].into_iter().flatten();
        self.aside_until(ask).or_else(|| coming_of_age().filter(|&time| time > self.state.now).min())
    }

    pub(super) fn audit_waiting(&self) -> Result<(), Discrepancy> {
        let queued: rustc_hash::FxHashSet<_> = self.unsigned.iter().chain(&self.untimed).copied().collect();
        for (id, ask) in self.state.asks.iter() {
            let (key, pending) = (&ask.key, ask.status == Status::Pending);
            for pass in Pass::ALL {
                let expected = if pending { self.class(id, pass) } else { None };
                verify!(self.backlogs[pass as usize].class_of(id) == expected, "ask {key} is misfiled in {pass:?}");
            }
            if pending && !queued.contains(&self.ask_ref(id)) {
                let timed = self.timers.is_set(Timer::Ask(id));
                verify!(timed == self.next_milestone(id).is_some(), "ask {key} has the wrong timer");
                verify!(timed || self.signature(id).is_some(), "ask {key} will never be signed");
            }
        }
        for (_, app) in self.state.apps.iter().filter(|(id, _)| !self.stale_apps.contains(id)) {
            let key = app.order(&self.state.queues[app.queue].settings);
            verify!(app.pending.is_empty() || app.key == key, "application {} is out of order", app.spec.name);
        }
        Ok(())
    }
}
