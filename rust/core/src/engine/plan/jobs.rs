//! Jobs, each a lone ask or a whole gang, and the lists of those that wait and those that run.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::history::{History, Past};
use super::need::Need;
use crate::arena::Arena;
use crate::engine::Engine;
use crate::error::{Discrepancy, verify};
use crate::prelude::*;

/// A job's place in the order of arrival, which it keeps when it is evicted. No two jobs share one.
pub(super) type Seniority = (Time, u64);

pub(super) type Members = SmallVec<[AskId; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Pending,
    /// It runs, or has been promised room.
    Running,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub key: Name,
    pub app: AppId,
    /// The members, in no order. One is removed as soon as its release is requested.
    pub(super) asks: Members,
    pub(super) past: Past,
    running_since: Option<Time>,
    /// Whether it has lost a member since it last ran whole. Such a job enters the history when its last member leaves.
    was_evicted: bool,
    /// Why a hook or the resource manager refused a node at the last try to start it.
    pub(super) refused_by_hook: Option<Name>,
    /// Cached from the last try to start the job, until it changes. `None` while any member has room.
    pub(super) need: Option<Need>,
    pub(super) listed: Option<Standing>,
    is_stale: bool,
}

impl Job {
    pub fn created(&self) -> Time {
        self.past.seniority.0
    }

    /// Compares as the order of arrival does.
    pub fn order_of_arrival(&self) -> impl Ord + use<> {
        self.past.seniority
    }

    /// The longest that any member has said it runs, in any life.
    pub fn estimate(&self) -> Option<Time> {
        self.past.estimate
    }

    /// How long it has run, over all its lives.
    pub fn attained(&self, now: Time) -> Time {
        self.past.attained + self.running_since.map_or(Time::ZERO, |since| now - since)
    }

    pub fn asks(&self, state: &State) -> Members {
        let mut asks = self.asks.clone();
        asks.sort_unstable_by_key(|&ask| state.asks[ask].arrival);
        asks
    }

    /// In no order.
    pub fn members<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Ask> {
        self.asks.iter().map(|&ask| &state.asks[ask])
    }

    pub fn started(&self, state: &State) -> Option<Time> {
        self.running(state).filter_map(|ask| Some(ask.placement.as_ref()?.since)).min()
    }

    /// How much longer it should run, by the durations that its members gave for this life.
    pub fn remaining(&self, state: &State) -> Option<Time> {
        let longest = |most: Time, left: Option<Time>| Some(most.max(left?));
        if self.running(state).next().is_some() {
            self.running(state).map(|ask| Some(ask.expected_end()? - state.now)).try_fold(Time::ZERO, longest)
        } else {
            self.asks.iter().map(|&ask| state.asks[ask].options.duration).try_fold(Time::ZERO, longest)
        }
    }

    /// The node of each member that runs or has been promised room.
    pub fn nodes(&self, state: &State) -> Vec<NodeId> {
        if self.need.is_some() {
            return Vec::new();
        }
        let asks = self.asks(state).into_iter().map(|ask| &state.asks[ask]);
        asks.filter(|ask| has_room(ask)).filter_map(Ask::node).collect()
    }

    /// Whether it is listed as running: it runs or has been promised room, and does not wait to restore its minimum.
    pub fn is_running(&self) -> bool {
        self.listed == Some(Standing::Running)
    }

    pub fn min_members(&self, state: &State) -> i64 {
        let gang = state.apps[self.app].spec.gang.as_ref();
        gang.map_or(1, |gang| gang.min_members.max(gang.min_per_role.values().sum()).max(1))
    }

    fn has_spares(&self, state: &State) -> bool {
        self.is_running() && self.members(state).any(|ask| ask.status == Status::Pending)
    }

    fn running<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Ask> {
        self.members(state).filter(|ask| ask.status == Status::Running)
    }
}

/// Whether the ask runs or has been promised room.
pub(super) fn has_room(ask: &Ask) -> bool {
    matches!(ask.ledger_state(), Some(LedgerState::Allocated | LedgerState::Pipelined | LedgerState::Replacing))
}

#[derive(Clone, Copy, Debug)]
struct Membership {
    job: JobId,
    place: u32,
}

#[derive(Clone, Debug, Default, derive_more::Index, derive_more::IndexMut)]
pub(super) struct Jobs {
    #[index]
    #[index_mut]
    jobs: Arena<JobId, Job>,
    of_ask: SecondaryMap<AskId, Option<Membership>>,
    of_gang: SecondaryMap<AppId, Option<JobId>>,
    /// For each plugin that plans, the pending jobs of its profiles.
    pending: SecondaryMap<PluginId, BTreeMap<Seniority, JobId>>,
    running: BTreeMap<Seniority, JobId>,
    /// The running gangs that have pending members too.
    pub with_spares: BTreeMap<Seniority, JobId>,
    /// Jobs that have changed at this instant. They are looked at again before a plan runs or the clock moves.
    stale: Vec<JobId>,
    history: History,
}

impl Jobs {
    pub fn of(&self, ask: AskId) -> Option<JobId> {
        Some((*self.of_ask.get(ask)?)?.job)
    }

    pub fn list(&self, standing: Standing, plugin: PluginId) -> &BTreeMap<Seniority, JobId> {
        static EMPTY: BTreeMap<Seniority, JobId> = BTreeMap::new();
        match standing {
            Standing::Pending => self.pending.get(plugin).unwrap_or(&EMPTY),
            Standing::Running => &self.running,
        }
    }

    /// Empty the lists, since plugins and profiles have new ids.
    pub fn unlist_all(&mut self) {
        (self.pending, self.running, self.with_spares) = Default::default();
        self.jobs.ids().into_iter().for_each(|job| self.jobs[job].listed = None);
    }

    fn mark_stale(&mut self, job: JobId) {
        self.jobs[job].need = None;
        if !std::mem::replace(&mut self.jobs[job].is_stale, true) {
            self.stale.push(job);
        }
    }
}

impl Engine {
    pub fn job(&self, job: JobId) -> &Job {
        &self.planning.jobs[job]
    }

    /// Remember every job that ends, evicted or not. The resource manager then calls `forget_job` when one is over.
    pub fn remember_jobs(&mut self) {
        self.planning.jobs.history.keeps_all = true;
    }

    /// Drop the history of the ended jobs of this name.
    pub fn forget_job(&mut self, key: &Name) {
        while self.planning.jobs.history.take(key).is_some() {}
    }

    /// An ask is new, or has changed in a way that may move its job between the lists.
    #[inline(always)]
    pub(crate) fn job_changed(&mut self, ask: AskId) {
        if self.planning.is_on() {
            self.update_job_of(ask);
        }
    }

    /// An ask has ended or been asked to leave, and `is_lost` if it ran and had not finished.
    #[inline(always)]
    pub(crate) fn member_left(&mut self, ask: AskId, is_lost: bool) {
        if self.planning.is_on() {
            self.leave_job(ask, is_lost);
        }
    }

    /// A gang's count of finished members has changed, and with it how many must start together.
    pub(crate) fn gang_job_changed(&mut self, app: AppId) {
        let jobs = &mut self.planning.jobs;
        jobs.of_gang.get(app).copied().flatten().into_iter().for_each(|job| jobs.mark_stale(job));
    }

    fn update_job_of(&mut self, id: AskId) {
        let ask = &self.state.asks[id];
        let job = match (self.planning.jobs.of(id), ask.app, ask.status) {
            (Some(job), ..) => job,
            (None, None, _) | (None, _, Status::Leaving { .. }) => return,
            (None, Some(app), _) => self.join_job(id, app),
        };
        self.planning.jobs.mark_stale(job);
    }

    fn join_job(&mut self, id: AskId, app: AppId) -> JobId {
        let gang = self.planning.jobs.of_gang.get(app).copied().flatten();
        let job = gang.unwrap_or_else(|| self.new_job(id, app));
        let (created, duration) = (self.state.asks[id].created, self.state.asks[id].options.duration);
        if created < self.job(job).created() && !self.job(job).was_evicted {
            self.list_as(job, None);
            self.planning.jobs[job].past.seniority.0 = created;
        }
        let Jobs { jobs, of_ask, .. } = &mut self.planning.jobs;
        let joined = &mut jobs[job];
        joined.past.estimate = joined.past.estimate.max(duration);
        *of_ask.entry(id) = Some(Membership { job, place: joined.asks.len() as u32 });
        joined.asks.push(id);
        job
    }

    fn new_job(&mut self, id: AskId, app: AppId) -> JobId {
        let (ask, spec, jobs) = (&self.state.asks[id], &self.state.apps[app].spec, &mut self.planning.jobs);
        let key = ask.options.job().unwrap_or(if spec.gang.is_some() { &spec.name } else { &ask.key }).clone();
        let remembered = jobs.history.take(&key);
        let past = remembered.unwrap_or(Past {
            seniority: (ask.created, ask.arrival),
            attained: Time::ZERO,
            estimate: None,
            left_at: None,
        });
        let job = jobs.jobs.insert(Job {
            key,
            app,
            asks: Members::new(),
            past,
            running_since: None,
            was_evicted: remembered.is_some(),
            refused_by_hook: None,
            need: None,
            listed: None,
            is_stale: false,
        });
        if spec.gang.is_some() {
            *jobs.of_gang.entry(app) = Some(job);
        }
        self.set_returned(past.seniority, Some(job));
        job
    }

    fn leave_job(&mut self, ask: AskId, is_lost: bool) {
        let Jobs { jobs, of_ask, .. } = &mut self.planning.jobs;
        let Some(Membership { job: id, place }) = of_ask.take(ask) else { return };
        let job = &mut jobs[id];
        job.was_evicted |= is_lost;
        job.asks.swap_remove(place as usize);
        if let Some(&moved) = job.asks.get(place as usize) {
            *of_ask.entry(moved) = Some(Membership { job: id, place });
        }
        if !job.asks.is_empty() {
            return self.planning.jobs.mark_stale(id);
        }
        self.list_as(id, None);
        let (jobs, now) = (&mut self.planning.jobs, self.state.now);
        let job = jobs.jobs.remove(id);
        jobs.of_gang.take(job.app);
        if job.was_evicted || jobs.history.keeps_all {
            let left_at = if job.running_since.is_some() { Some(now) } else { job.past.left_at };
            jobs.history.remember(job.key.clone(), Past { attained: job.attained(now), left_at, ..job.past });
        }
        self.set_returned(job.past.seniority, None);
    }

    /// Bring the jobs that have changed up to date. This runs before the clock moves, so their `attained` is exact.
    pub(crate) fn refresh_jobs(&mut self) {
        while let Some(id) = self.planning.jobs.stale.pop() {
            if !self.planning.jobs.jobs.get(id).is_some_and(|job| job.is_stale) {
                continue;
            }
            let (state, job) = (&self.state, &mut self.planning.jobs[id]);
            match job.started(state) {
                Some(started) => {
                    let uncounted = started.max(job.past.left_at.unwrap_or(started));
                    job.running_since = job.running_since.or(Some(uncounted.min(state.now)));
                }
                None => (job.past.attained, job.running_since) = (job.attained(state.now), None),
            }
            let is_whole = state.apps[job.app].gang.as_ref().is_none_or(|gang| gang.is_whole());
            job.was_evicted &= !(is_whole && job.running_since.is_some());
            job.is_stale = false;
            self.list_as(id, self.standing(id));
        }
    }

    /// Whether the member has yet to be given room. One that replaces a placeholder does so without a plan.
    pub(super) fn is_waiting(&self, id: AskId) -> bool {
        let ask = &self.state.asks[id];
        ask.status == Status::Pending && !has_room(ask) && self.awaited_group(id).is_none()
    }

    /// `None` for a job that can neither start nor be evicted, such as a gang whose members have not all asked.
    pub(super) fn standing(&self, id: JobId) -> Option<Standing> {
        let (job, asks) = (self.job(id), &self.state.asks);
        let running = job.asks.iter().any(|&ask| has_room(&asks[ask])).then_some(Standing::Running);
        let mut waiting = job.asks.iter().filter(|&&ask| self.is_waiting(ask)).peekable();
        if waiting.peek().is_none() || job.asks.iter().any(|&ask| asks[ask].is(LedgerState::Pipelined)) {
            return running;
        }
        let Some(gang) = self.state.apps[job.app].gang.as_ref().filter(|gang| !gang.is_whole()) else {
            return running.or(Some(Standing::Pending));
        };
        let mut counts = gang.no_members();
        waiting.for_each(|&ask| counts.add(asks[ask].options.role(), 1));
        if gang.to_start(&counts).is_ok() { Some(Standing::Pending) } else { running }
    }

    pub(super) fn list_as(&mut self, id: JobId, standing: Option<Standing>) {
        let Jobs { jobs, pending, running, with_spares, .. } = &mut self.planning.jobs;
        let (job, pipeline) = (&mut jobs[id], &self.state.pipeline);
        let (seniority, before) = (job.past.seniority, std::mem::replace(&mut job.listed, standing));
        if job.has_spares(&self.state) {
            with_spares.insert(seniority, id);
        } else {
            with_spares.remove(&seniority);
        }
        if before == standing {
            return;
        }
        match before {
            Some(Standing::Running) => drop(running.remove(&seniority)),
            Some(Standing::Pending) => self.planning.planners.iter().for_each(|&it| {
                pending.entry(it).remove(&seniority);
            }),
            None => (),
        }
        match standing {
            Some(Standing::Running) => drop(running.insert(seniority, id)),
            Some(Standing::Pending) => {
                let plugins = &pipeline.profile(self.state.asks[job.asks[0]].profile).plugins;
                for &plugin in self.planning.planners.iter().filter(|it| plugins.contains(it)) {
                    pending.entry(plugin).insert(seniority, id);
                }
            }
            None => (),
        }
    }

    /// A member's duration has been changed by the resource manager.
    pub(crate) fn reset_estimate(&mut self, ask: AskId) {
        if let Some(job) = self.planning.jobs.of(ask) {
            let durations = self.job(job).asks.iter().map(|&ask| self.state.asks[ask].options.duration);
            self.planning.jobs[job].past.estimate = durations.max().flatten();
        }
    }

    pub(crate) fn audit_jobs(&self) -> Result<(), Discrepancy> {
        let jobs = &self.planning.jobs;
        for (id, ask) in self.state.asks.iter().filter(|_| self.planning.is_on()) {
            let is_member = ask.app.is_some() && !matches!(ask.status, Status::Leaving { .. });
            let is_listed = jobs.of(id).is_some_and(|job| jobs[job].asks.contains(&id));
            verify!(is_member == is_listed, "ask {} is in the wrong job", ask.key);
        }
        for (id, job) in jobs.jobs.iter() {
            verify!(job.is_stale || job.listed == self.standing(id), "job {} is in the wrong list", job.key);
            verify!(job.need.is_none() || job.need == self.need_of(id), "job {} has a stale need", job.key);
            let has_spares = jobs.with_spares.get(&job.past.seniority) == Some(&id);
            verify!(job.is_stale || has_spares == job.has_spares(&self.state), "job {} has unlisted spares", job.key);
            let is_in_list = jobs.running.get(&job.past.seniority) == Some(&id);
            verify!(is_in_list == (job.listed == Some(Standing::Running)), "job {} is listed wrongly", job.key);
        }
        let is_pending = |&job: &JobId| jobs.jobs.get(job).is_some_and(|job| job.listed == Some(Standing::Pending));
        verify!(jobs.pending.values().flat_map(BTreeMap::values).all(is_pending), "a job is wrongly listed as pending");
        Ok(())
    }
}
