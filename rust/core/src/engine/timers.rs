//! The virtual clock, and the deadlines that it fires.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{ClusterEvent, EarmarkOwner, Engine};
use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Timer {
    /// A pending ask becomes old enough to reserve or preempt, or its backoff ends.
    Ask(AskId),
    Idle(AppId),
    Placeholders(AppId),
    /// A gang stops waiting for the roles that have no member.
    Roles(AppId),
    /// Room is no longer kept for a gang's late members.
    LateMembers(AppId),
    Hold(EarmarkOwner),
    /// Work that `preemption.minruntime` protected becomes evictable.
    Victims,
    /// This leaving work should have gone by now.
    Release(AskId),
    /// A plan has asked to be called.
    Plan,
    /// The moved job with this place in the order of arrival has not asked again in time.
    Return((Time, u64)),
}

/// Timers that are due together fire in the order in which they were set.
#[derive(Clone, Debug, Default)]
pub(super) struct Timers {
    by_deadline: BTreeMap<(Time, u64), Timer>,
    /// Every decision clears an ask's timer, and every eviction sets a release's, so these are found without hashing.
    of_asks: SecondaryMap<AskId, Option<(Time, u64)>>,
    of_releases: SecondaryMap<AskId, Option<(Time, u64)>>,
    of_others: FxHashMap<Timer, (Time, u64)>,
    serial: u64,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, due: Time) {
        self.clear(timer);
        self.serial += 1;
        self.by_deadline.insert((due, self.serial), timer);
        match timer {
            Timer::Ask(ask) => *self.of_asks.entry(ask) = Some((due, self.serial)),
            Timer::Release(ask) => *self.of_releases.entry(ask) = Some((due, self.serial)),
            _ => drop(self.of_others.insert(timer, (due, self.serial))),
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, timer: Timer) {
        let deadline = match timer {
            Timer::Ask(ask) => self.of_asks.take(ask),
            Timer::Release(ask) => self.of_releases.take(ask),
            _ => self.of_others.remove(&timer),
        };
        if let Some(deadline) = deadline {
            self.by_deadline.remove(&deadline);
        }
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.due(timer).is_some()
    }

    pub fn due(&self, timer: Timer) -> Option<Time> {
        let deadline = match timer {
            Timer::Ask(ask) => self.of_asks.get(ask)?.as_ref(),
            Timer::Release(ask) => self.of_releases.get(ask)?.as_ref(),
            _ => self.of_others.get(&timer),
        };
        deadline.map(|&(due, _)| due)
    }

    pub fn next(&self) -> Option<(Time, Timer)> {
        self.by_deadline.first_key_value().map(|(&(due, _), &timer)| (due, timer))
    }
}

impl Engine {
    /// Move the clock, firing each timer at its own time. No cycle runs.
    pub fn advance(&mut self, span: Time) -> Result<(), Error> {
        let until = self.state.now + span;
        if span < Time::ZERO || until > Time::LIMIT {
            let (span, limit) = (span.as_seconds(), Time::LIMIT.as_seconds());
            return Err(Error::Invalid(format!("cannot advance by {span} s: the clock runs forward, up to {limit} s")));
        }
        self.refresh_jobs();
        self.state.remember_use(span);
        self.set_ask_timers();
        while let Some((due, timer)) = self.timers.next().filter(|&(due, _)| due <= until) {
            // Time alone is no change: on a real clock, a cycle of several slices would start again for ever.
            self.cycle.observe_change();
            self.timers.clear(timer);
            self.state.now = due;
            match timer {
                Timer::Ask(ask) => self.requeue(ask),
                Timer::Hold(owner) => self.hold_timed_out(owner),
                Timer::Victims => self.notify(ClusterEvent::VictimBecameEvictable),
                Timer::Release(ask) => self.stop_waiting_for(ask),
                Timer::Plan => self.wake_plans(),
                Timer::Return(line) => self.drop_return(line),
                Timer::Idle(app) => self.time_out_idle_app(app),
                Timer::Roles(app) => self.stop_waiting_for_roles(app),
                Timer::LateMembers(app) => self.stop_keeping_room(app),
                Timer::Placeholders(app) => self.time_out_placeholders(app),
            }
            self.set_ask_timers();
        }
        self.state.now = until;
        self.sweep_idle_queues();
        Ok(())
    }

    pub fn next_deadline(&mut self) -> Option<Time> {
        self.set_ask_timers();
        self.is_paused().then_some(self.state.now).or(self.timers.next().map(|(due, _)| due))
    }
}
