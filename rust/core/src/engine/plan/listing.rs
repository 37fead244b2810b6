//! A list of jobs as it was at one moment of a plan, read only as far as it is needed.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::{Seniority, Standing, Target};
use crate::engine::Engine;
use crate::host::Fault;
use crate::prelude::*;

/// A job has moved between the lists during the running plan.
#[derive(Clone, Copy, Debug)]
pub(super) struct Relisting {
    seniority: Seniority,
    job: JobId,
    was_in: Option<Standing>,
}

/// Reads the live list, and corrects it for the jobs that have changed lists since the listing was made.
#[derive(Debug)]
pub struct Listing {
    standing: Standing,
    pub length: usize,
    last: Option<Seniority>,
    /// How many of the plan's relistings have been seen.
    seen: usize,
    /// The jobs after `last` that have changed lists, and whether they belong in the listing.
    moved: BTreeMap<Seniority, (JobId, bool)>,
}

impl Engine {
    /// List the pending or the running jobs. A running gang is also pending if it can grow, but not if its spare
    /// members fit nowhere, since it would then block a strict order.
    pub fn list_jobs(&mut self, host: &mut dyn Host, standing: Standing) -> Answer<Listing> {
        let mut moved = BTreeMap::new();
        if standing == Standing::Pending {
            for (seniority, job) in self.planning.jobs.with_spares.clone() {
                self.state.member_on_trial = None;
                let can_grow = self.can_grow(host, job);
                if can_grow == Err(Fault::Plugin) {
                    self.planning.draft.faulted.extend(self.state.member_on_trial);
                }
                moved.extend(can_grow?.then_some((seniority, (job, true))));
            }
        }
        let (length, seen) = (self.live_list(standing).len() + moved.len(), self.planning.draft.relistings.len());
        Ok(Listing { standing, length, last: None, seen, moved })
    }

    /// Whether the running plan could give room to one more member of a gang of its profiles.
    fn can_grow(&mut self, host: &mut dyn Host, id: JobId) -> Answer<bool> {
        let (job, state, plugin) = (self.job(id), &self.state, self.planning.draft.plugin.expect("a plan is running"));
        let is_its_own = state.pipeline.profile(state.asks[job.asks[0]].profile).plugins.contains(&plugin);
        if !is_its_own || job.members(state).any(Ask::has_earmark) {
            return Ok(false);
        }
        let Ok((ready, needed)) = self.ready_members(id, 1, &Target::Anywhere) else { return Ok(false) };
        let group = self.group(host, &ready, needed)?;
        Ok(self.lay_out_once_vacated(host, &group, &Target::Anywhere, &[])?.is_ok())
    }

    /// The next job of a listing that the running plan has made, in order of arrival.
    pub fn next_job(&self, listing: &mut Listing) -> Option<JobId> {
        let relistings = &self.planning.draft.relistings;
        for it in relistings[listing.seen..].iter().filter(|it| Some(it.seniority) > listing.last) {
            listing.moved.entry(it.seniority).or_insert((it.job, it.was_in == Some(listing.standing)));
        }
        listing.seen = relistings.len();
        loop {
            let after = (listing.last.map_or(Unbounded, Excluded), Unbounded);
            let live = self.live_list(listing.standing).range(after).next();
            let (seniority, (job, belongs)) = match listing.moved.first_entry() {
                Some(moved) if live.is_none_or(|(seniority, _)| moved.key() <= seniority) => moved.remove_entry(),
                _ => live.map(|(&seniority, &job)| (seniority, (job, true)))?,
            };
            listing.last = Some(seniority);
            if belongs {
                return Some(job);
            }
        }
    }

    /// Go on with the jobs that arrived after this one.
    pub fn skip_through(&self, listing: &mut Listing, job: JobId) {
        let seniority = self.job(job).past.seniority;
        listing.moved.retain(|&other, _| other > seniority);
        listing.last = Some(seniority);
    }

    /// The next job of a listing, of those that `start_job` would not refuse at once for lack of room.
    pub fn next_that_may_fit(&mut self, listing: &mut Listing) -> Option<JobId> {
        loop {
            let job = self.next_job(listing)?;
            if !self.clearly_lacks_room(job) {
                return Some(job);
            }
            self.planning.jobs[job].refused_by_hook = None;
            self.note_lack_of_room();
        }
    }

    fn live_list(&self, standing: Standing) -> &BTreeMap<Seniority, JobId> {
        self.planning.jobs.list(standing, self.planning.draft.plugin.expect("a plan is running"))
    }

    /// Put a job in the list where the running plan's actions have left it.
    pub(super) fn relist(&mut self, job: JobId) {
        self.planning.jobs[job].need = None;
        let (standing, listed, seniority) = (self.standing(job), self.job(job).listed, self.job(job).past.seniority);
        if standing != listed {
            let was_in = listed.filter(|&it| self.live_list(it).contains_key(&seniority));
            self.planning.draft.relistings.push(Relisting { seniority, job, was_in });
        }
        self.list_as(job, standing);
    }
}
