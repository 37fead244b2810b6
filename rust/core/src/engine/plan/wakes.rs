//! The times at which plans are called although nothing has changed.

use std::collections::BTreeSet;

use crate::engine::{Engine, Timer};
use crate::prelude::*;

const MAX_BACKOFF_SECONDS: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Call {
    /// For a future time given to `wake_at`, or the end of an ask's backoff.
    Wanted,
    /// For a time that had already come. The next cycle makes this call; its timer is for a host that waits for one.
    Overdue,
    /// After a plan has failed.
    Retry,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Wakes {
    calls: BTreeSet<(Time, PluginId, Call)>,
    /// The overdue calls and the retries. Each is cancelled as soon as its plan runs, for whatever reason.
    owed: Vec<(Time, PluginId, Call)>,
    /// How many times in a row each plan has failed.
    failures: SecondaryMap<PluginId, u32>,
}

impl Wakes {
    pub fn overdue(&self) -> impl Iterator<Item = PluginId> {
        self.owed.iter().filter(|&&(.., call)| call == Call::Overdue).map(|&(_, plugin, _)| plugin)
    }
}

impl Engine {
    pub(super) fn wake_plan_at(&mut self, time: Time, plugin: PluginId, call: Call) {
        let (now, wakes) = (self.state.now, &mut self.planning.wakes);
        // A deadline of now would stop the clock for a plan that keeps asking for a time that rounds to now.
        let entry = if time > now { (time, plugin, call) } else { (now + Time::TICK, plugin, Call::Overdue) };
        if wakes.calls.insert(entry) && entry.2 != Call::Wanted {
            wakes.owed.push(entry);
        }
        self.set_plan_timer();
    }

    /// An ask that plans could not start comes out of its backoff at this time.
    pub(crate) fn wake_plans_at(&mut self, time: Time) {
        self.planning.planners.clone().into_iter().for_each(|plugin| self.wake_plan_at(time, plugin, Call::Wanted));
    }

    pub(crate) fn wake_plans(&mut self) {
        let planning = &mut self.planning;
        while let Some(&(_, plugin, _)) = planning.wakes.calls.first().filter(|&&(time, ..)| time <= self.state.now) {
            planning.wakes.calls.pop_first();
            planning.due.insert(plugin);
        }
        self.set_plan_timer();
    }

    pub(super) fn cancel_owed_calls(&mut self, plugin: PluginId) {
        let Wakes { calls, owed, .. } = &mut self.planning.wakes;
        if !owed.is_empty() {
            for entry in owed.extract_if(.., |&mut (_, owner, _)| owner == plugin) {
                calls.remove(&entry);
            }
            self.set_plan_timer();
        }
    }

    /// Call a failed plan again after a backoff, since it was undone. A plan that has succeeded resets its backoff.
    pub(super) fn retry_plan(&mut self, plugin: PluginId, has_failed: bool) {
        let failures = self.planning.wakes.failures.take(plugin);
        if has_failed {
            *self.planning.wakes.failures.entry(plugin) = failures.saturating_add(1);
            let delay = Time::seconds(MAX_BACKOFF_SECONDS.min(1 << failures.min(32)));
            self.wake_plan_at(self.state.now + delay, plugin, Call::Retry);
        }
    }

    fn set_plan_timer(&mut self) {
        match self.planning.wakes.calls.first() {
            Some(&(time, ..)) if self.timers.due(Timer::Plan) == Some(time) => (),
            Some(&(time, ..)) => self.timers.set(Timer::Plan, time),
            None => self.timers.clear(Timer::Plan),
        }
    }
}
