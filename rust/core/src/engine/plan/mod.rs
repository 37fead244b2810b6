//! The `plan` hook: when it is due, and the actions with which a plan starts, evicts, moves and resizes whole jobs.
//!
//! The host calls `prepare_plans`, and then runs each plan between `begin_plan` and `end_plan`. Meanwhile every action
//! is only on trial in the ledgers (`draft`). A plan that ends well is rolled back and then made for real, with the
//! calls that a cycle would make.

mod draft;
mod evict;
mod forecast;
mod history;
mod jobs;
mod listing;
mod promises;
mod refusal;
mod returns;
mod start;

pub use jobs::{Job, Standing};
pub use listing::Listing;
pub use refusal::{Refusal, RefusalCause};
pub use start::Target;

use std::collections::{BTreeMap, BTreeSet};

use draft::Draft;
use jobs::{Jobs, Line};
use returns::Return;

use crate::engine::{Blocker, Cause, ClusterEvent, EarmarkOwner, Engine, Timer};
use crate::gang::MemberCounts;
use crate::placer::Group;
use crate::prelude::*;

/// The result of an action: done, or refused with nothing changed.
pub type Action = Answer<Result<(), Refusal>>;

const MAX_BACKOFF_SECONDS: i64 = 60;

#[derive(Clone, Default)]
pub(crate) struct Planning {
    /// The plugins that have the hook. While there is none, nothing else here is kept up to date.
    planners: Vec<PluginId>,
    /// For each profile, the plugin whose plans alone start its work, if any.
    exclusive: Vec<Option<PluginId>>,
    /// Something has changed since the plans last ran.
    has_changed: bool,
    due: BTreeSet<PluginId>,
    wakes: BTreeSet<(Time, PluginId)>,
    /// How many plans in a row have failed.
    failures: u32,
    jobs: Jobs,
    draft: Draft,
    /// The earmarks that plans have made, each with a number that orders them.
    promises: BTreeMap<EarmarkOwner, u64>,
    promises_are_checked: bool,
    returns: BTreeMap<Line, Return>,
}

impl Planning {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.planners.is_empty()
    }

    #[inline(always)]
    pub fn observe(&mut self, event: ClusterEvent) {
        use ClusterEvent::{CycleProgressed, HoldsAllowed, RetryPreemption, VictimBecameEvictable};
        if !matches!(event, CycleProgressed | HoldsAllowed | RetryPreemption | VictimBecameEvictable) {
            self.note_change();
        }
    }

    #[inline(always)]
    pub fn note_change(&mut self) {
        (self.has_changed, self.promises_are_checked) = (true, false);
    }

    /// Whether a plan is running, so that the ledgers hold its trial changes.
    pub fn is_drafting(&self) -> bool {
        self.draft.plugin.is_some()
    }

    fn exclusive_plugin(&self, ask: &Ask) -> Option<PluginId> {
        *self.exclusive.get(ask.profile.index())?
    }
}

impl Engine {
    /// Find out which plans are due, and bring what they will see up to date. Returns whether any is.
    pub fn prepare_plans(&mut self, host: &mut dyn Host) -> Answer<bool> {
        self.absorb_invalidations(host);
        if self.planning.has_changed {
            self.planning.due.extend(&self.planning.planners);
        }
        if self.planning.due.is_empty() {
            return Ok(false);
        }
        self.sign_all(host)?;
        self.welcome_returns(host)?;
        self.planning.has_changed = false;
        Ok(true)
    }

    /// Start the next plan that is due, and say whose it is. `end_plan` must follow.
    pub fn begin_plan(&mut self) -> Option<PluginId> {
        let plugin = self.planning.due.pop_first()?;
        self.open_draft(plugin);
        Some(plugin)
    }

    /// Carry the plan out. One that `has_failed` is undone instead, and called again after a backoff.
    pub fn end_plan(&mut self, host: &mut dyn Host, has_failed: bool) -> Answer<()> {
        let plugin = self.planning.draft.plugin.expect("a plan is running");
        let closed = self.close_draft(host, !has_failed);
        if has_failed {
            let delay = Time::seconds(MAX_BACKOFF_SECONDS.min(1 << self.planning.failures.min(32)));
            self.wake_plan_at(self.state.now + delay, plugin);
        }
        self.planning.failures = if has_failed { self.planning.failures.saturating_add(1) } else { 0 };
        self.planning.has_changed = false;
        closed
    }

    /// Run a cycle without counting its own decisions as a change for which plans are due.
    pub(crate) fn after_plans<T>(
        &mut self,
        host: &mut dyn Host,
        cycle: impl FnOnce(&mut Self, &mut dyn Host) -> Answer<T>,
    ) -> Answer<T> {
        let had_changed = self.planning.has_changed;
        let result = self.keep_promises(host).and_then(|()| cycle(self, host));
        self.planning.has_changed = had_changed || result.is_err();
        result
    }

    fn sign_all(&mut self, host: &mut dyn Host) -> Answer<()> {
        self.requeue_changed_gangs();
        while self.queue.unsigned() > 0 {
            self.sign_some(host)?;
        }
        Ok(())
    }

    fn wake_plan_at(&mut self, time: Time, plugin: PluginId) {
        self.planning.wakes.insert((time, plugin));
        if self.timers.due(Timer::Plan).is_none_or(|due| time < due) {
            self.timers.set(Timer::Plan, time);
        }
    }

    /// An ask that plans could not start comes out of its backoff at this time.
    pub(crate) fn wake_plans_at(&mut self, time: Time) {
        self.planning.planners.clone().into_iter().for_each(|plugin| self.wake_plan_at(time, plugin));
    }

    pub(crate) fn wake_plans(&mut self) {
        while let Some(&(time, plugin)) = self.planning.wakes.first() {
            if time > self.state.now {
                return self.timers.set(Timer::Plan, time);
            }
            self.planning.wakes.pop_first();
            self.planning.due.insert(plugin);
        }
    }

    /// Whether only a plan may start the ask.
    #[inline(always)]
    pub(crate) fn is_exclusive(&self, ask: AskId) -> bool {
        self.planning.is_on() && self.planning.exclusive_plugin(&self.state.asks[ask]).is_some()
    }

    /// Whether the passes of a cycle leave the ask alone.
    #[inline(always)]
    pub(crate) fn is_left_to_plans(&self, ask: AskId) -> bool {
        self.planning.is_on() && (self.is_exclusive(ask) || self.is_promised(ask))
    }

    /// Follow a new configuration. The caller requeues the pending asks afterwards.
    pub(crate) fn configure_planning(&mut self, has_new_plugins: bool) {
        self.planning.note_change();
        self.planning.returns.values_mut().for_each(Return::forget_queue);
        if !has_new_plugins {
            return;
        }
        let (pipeline, planning) = (&self.state.pipeline, &mut self.planning);
        let (hooks, was_on) = (|plugin: &PluginId| pipeline.plugin(*plugin).hooks, planning.is_on());
        planning.planners = (0..pipeline.plugins.len()).map(PluginId::new).filter(|it| hooks(it).plan).collect();
        let exclusive = |plugins: &[PluginId]| plugins.iter().copied().find(|it| hooks(it).exclusive_plan);
        planning.exclusive = pipeline.profiles.iter().map(|profile| exclusive(&profile.plugins)).collect();
        (planning.due, planning.wakes) = Default::default();
        self.timers.clear(Timer::Plan);
        if !self.planning.is_on() {
            self.drop_returns();
            self.planning = Planning { draft: std::mem::take(&mut self.planning.draft), ..Planning::default() };
            return;
        }
        if was_on {
            self.planning.jobs.unlist_all();
        }
        for ask in self.state.by_arrival(&self.state.asks.ids()) {
            self.job_changed(ask);
        }
        for ask in self.all_pending() {
            if self.is_exclusive(ask) && !self.is_promised(ask) {
                self.drop_earmark(ask);
                self.unreserve_node(ask);
            }
            self.backoff_until(ask).into_iter().for_each(|until| self.wake_plans_at(until));
        }
    }

    /// The blocker of an ask that nothing keeps from starting but an exclusive plan, which has had its turn.
    pub(crate) fn plan_blocker(&self, ask: AskId) -> Option<Blocker> {
        let planning = &self.planning;
        let plugin = planning.exclusive_plugin(&self.state.asks[ask])?;
        if planning.is_drafting() || planning.has_changed || planning.due.contains(&plugin) {
            return None;
        }
        if let Some(reason) = planning.jobs.of(ask).and_then(|job| planning.jobs[job].refused_by_hook.clone()) {
            let blocker = Blocker::new(Cause::Refused, None, format!("a node was refused: {reason}"));
            return Some(Blocker { detail: Some(reason), ..blocker });
        }
        let name = &self.state.pipeline.plugin(plugin).name;
        Some(match self.is_promised(ask) {
            true => Blocker::new(Cause::Releasing, None, "its job has been promised room that is being vacated".into()),
            false => {
                Blocker::new(Cause::Plan, Some(name), format!("it fits, but the plan of {name} has not started it"))
            }
        })
    }

    /// What keeps a job from starting, as the running plan has left things.
    pub fn why_job_waits(&mut self, host: &mut dyn Host, job: JobId) -> Answer<Vec<Blocker>> {
        let Some(&ask) = self.waiting_members(job).first() else { return Ok(Vec::new()) };
        self.why_pending(host, ask)
    }

    /// The members that would start together with this waiting one, or else how many its gang has yet to ask for.
    pub(crate) fn group_in_plan(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Result<Group, MemberCounts>> {
        let gang = self.state.app_of(ask).gang.as_ref().filter(|gang| !gang.is_whole());
        let (Some(gang), Some(job)) = (gang, self.planning.jobs.of(ask)) else {
            return self.group(host, &[ask], MemberCounts::one()).map(Ok);
        };
        let (waiting, mut counts) = (self.waiting_members(job), gang.no_members());
        waiting.iter().for_each(|&member| counts.add(self.state.asks[member].options.role(), 1));
        match gang.to_start(&counts) {
            Ok(needed) => self.group(host, &waiting, needed).map(Ok),
            Err(absent) => Ok(Err(absent)),
        }
    }
}
