//! When a job could start at the earliest, if all work ends when it has said and nothing else starts.

use smallvec::SmallVec;

use super::start::lay_out;
use super::{Standing, Target};
use crate::engine::Engine;
use crate::host::PluginSignature;
use crate::placer::{Group, Placer};
use crate::prelude::*;
use crate::transaction::Transaction;

/// Work, by the time at which it gives its room up.
type Ends = [(Time, AskId)];

impl Engine {
    /// `None` is never. It is now for a job that runs or has been promised room.
    pub fn earliest_start(&mut self, host: &mut dyn Host, job: JobId) -> Answer<Option<Time>> {
        let time = self.forecast(host, job)?;
        if time != Some(self.state.now) {
            self.note_lack_of_room();
        }
        Ok(time)
    }

    fn forecast(&mut self, host: &mut dyn Host, job: JobId) -> Answer<Option<Time>> {
        if self.job(job).listed == Some(Standing::Running) {
            return Ok(Some(self.state.now));
        }
        let waiting = self.waiting_members(job);
        let Ok(needed) = self.least_to_start(job, &waiting) else { return Ok(None) };
        let (group, ends) = (self.group(host, &waiting, needed)?, self.expected_ends(job));
        let mut from = self.state.now;
        if !self.ranker.is_full_scan() && group.is_uniform(&self.state) {
            let bound = first_with_room(&self.state, &group, &ends);
            match bound.filter(|_| !self.needs_only_room(host, &group)) {
                Some(bound) => from = bound,
                None => return Ok(bound),
            }
        }
        self.first_fit(host, &group, &ends, from)
    }

    fn expected_ends(&self, job: JobId) -> Vec<(Time, AskId)> {
        let (state, now) = (&self.state, self.state.now);
        let partition = state.queues[state.apps[self.job(job).app].queue].partition;
        let end = |&id: &AskId| {
            let ask = &state.asks[id];
            let end = match ask.ledger_state()? {
                LedgerState::Releasing => now,
                LedgerState::Held if self.planning.jobs.of(id) == Some(job) => now,
                LedgerState::Allocated | LedgerState::Occupied => ask.expected_end()?.max(now),
                LedgerState::Pipelined | LedgerState::Replacing | LedgerState::Held => now + ask.options.duration?,
            };
            Some((end, id))
        };
        let nodes = state.nodes.iter().filter(|(_, node)| node.partition == partition);
        let mut ends: Vec<_> = nodes.flat_map(|(_, node)| &node.work).filter_map(end).collect();
        ends.sort_unstable_by_key(|&(end, _)| end);
        ends
    }

    /// Whether nothing but amounts of plain resources decides where a uniform group fits.
    fn needs_only_room(&self, host: &dyn Host, group: &Group) -> bool {
        let (state, lead) = (&self.state, group.lead());
        let (app, demand) = (state.asks[lead].owner(), &state.asks[lead].demand);
        let is_unfiltered = group.members.iter().all(|member| {
            let plugins = state.pipeline.profile(member.signature.profile).plugins.iter();
            plugins.zip(&member.signature.per_plugin).all(|(&plugin, &signed)| {
                signed == PluginSignature::Skip || !state.pipeline.plugin(plugin).hooks.filters()
            })
        });
        let is_limited = |quota| demand.charge.iter().any(|(resource, _)| state.maximum(quota, resource).is_some());
        is_unfiltered
            && !host.has_predicate()
            && demand.gpu.count == 0
            && !self.keeps_to_a_domain(lead)
            && !state.quotas(app).any(is_limited)
            && state.lacks_slot(app).is_none()
    }

    /// End the work on trial, in order, and try the group after each step `from` this time on.
    fn first_fit(&mut self, host: &mut dyn Host, group: &Group, mut ends: &Ends, from: Time) -> Answer<Option<Time>> {
        let (mut trial, mut time) = (Transaction::new(&mut self.state), from);
        let mut full = trial.lacks_slot(trial.asks[group.lead()].owner());
        loop {
            let ended = ends.split_off(..ends.partition_point(|&(end, _)| end <= time)).unwrap_or_default();
            for &(_, ask) in ended {
                let Some(app) = trial.asks[ask].app.filter(|_| trial.asks[ask].is_allocated()) else {
                    trial.remove_from_node(ask);
                    continue;
                };
                trial.remove(ask);
                full.take_if(|full| !trial.apps[app].has_allocations() && trial.quotas(app).any(|it| it == *full));
            }
            let mut placer = Placer::on_trial(&mut self.ranker, host, &[]);
            if full.is_none() && lay_out(&mut placer, &mut trial, group, &Target::Anywhere)?.is_some() {
                return Ok(Some(time));
            }
            let Some(&(next, _)) = ends.first() else { return Ok(None) };
            time = next;
        }
    }
}

/// When the open nodes first have the plain resources for enough members of a uniform group.
fn first_with_room(state: &State, group: &Group, ends: &Ends) -> Option<Time> {
    let (signature, needed) = (&group.members[0].signature, i128::from(group.needed.total));
    let needs = signature.demand.needs.iter().filter(|&(resource, _)| resource != ResourceId::DEVICE);
    let (needs, open): (SmallVec<[_; 4]>, _) = (needs.collect(), state.nodes.open(signature.partition));
    let places = |room: &[i128]| {
        let times = |(&room, &(_, amount)): (&i128, &(_, i64))| room.clamp(0, i64::MAX.into()) as i64 / amount;
        room.iter().zip(&needs).map(times).map(i128::from).fold(needed, i128::min)
    };
    let (mut rooms, mut total) = (vec![0; state.nodes.slots() * needs.len()], 0);
    for node in open.iter() {
        let (ledger, room) = (&state.nodes[node].ledger, &mut rooms[node.index() * needs.len()..][..needs.len()]);
        for (room, &(resource, _)) in room.iter_mut().zip(&needs) {
            *room = ledger.free(resource) - ledger.pipelined.get(resource) - ledger.held.get(resource);
        }
        total += places(room);
    }
    let mut time = state.now;
    for &(end, ask) in ends {
        if total >= needed {
            break;
        }
        let ask = &state.asks[ask];
        if let Some(node) = ask.node().filter(|&node| open.contains(node)) {
            let room = &mut rooms[node.index() * needs.len()..][..needs.len()];
            total -= places(room);
            room.iter_mut().zip(&needs).for_each(|(room, &(it, _))| *room += i128::from(ask.charge().or_zero(it)));
            (total, time) = (total + places(room), end);
        }
    }
    (total >= needed).then_some(time)
}
