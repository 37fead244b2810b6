//! When the waiting work is expected to start, for people to read. No decision depends on it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use rustc_hash::FxHashSet;

use super::Engine;
use crate::placer::{FreeRoom, Group, Placer};
use crate::prelude::*;
use crate::transaction::Transaction;

/// Work, by the time at which it gives its room up.
type Ends = BinaryHeap<Reverse<(Time, AskId)>>;

struct Waiting {
    lead: AskId,
    group: Group,
    earmarked: Vec<AskId>,
}

impl Engine {
    /// Whether queues and their order decide when the ask starts, rather than an exclusive plan.
    pub fn is_served_in_order(&self, ask: AskId) -> bool {
        !self.is_exclusive(ask)
    }

    /// When each of these pending asks starts, with its gang, if work ends by its estimate and nothing else arrives.
    ///
    /// They are given in the order of their queues' lines, one for each gang. Holds stay as they are, and nothing is
    /// preempted. An ask is left out if the estimates never make room for it. If `goes_on` says to stop first, those
    /// that have not been reached get the start of their hold, or are left out too.
    pub fn expected_starts(
        &mut self,
        host: &mut dyn Host,
        leads: &[AskId],
        mut goes_on: impl FnMut() -> bool,
    ) -> Answer<BTreeMap<AskId, Time>> {
        let (mut starts, mut ends, mut time) = (BTreeMap::new(), self.known_ends(), self.state.now);
        if ends.is_empty() {
            return Ok(starts);
        }
        self.absorb_invalidations(host);
        let mut lines = BTreeMap::<QueueId, VecDeque<Waiting>>::new();
        for job in leads.iter().filter_map(|&lead| self.waiting_job(lead)) {
            lines.entry(self.state.leaf_of(job.lead)).or_default().push_back(job);
        }
        let mut trial = Transaction::new(&mut self.state);
        while !lines.is_empty() {
            while let Some(&Reverse((_, ask))) = ends.peek().filter(|Reverse((end, _))| *end <= time) {
                ends.pop();
                if trial.asks[ask].app.is_some() {
                    trial.remove(ask)
                } else {
                    trial.remove_from_node(ask)
                };
            }
            let rank = |state: &State, queue| {
                let mut keys: Vec<_> = state.queues.path(queue).map(|it| state.queue_order(it)).collect();
                keys.reverse();
                Reverse((keys, queue))
            };
            let mut untried = std::mem::take(&mut lines);
            let mut order: BinaryHeap<_> = untried.keys().map(|&queue| rank(&trial, queue)).collect();
            let mut failed = FxHashSet::default();
            while let Some(Reverse((_, queue))) = order.pop() {
                while let Some(job) = untried.get_mut(&queue).and_then(VecDeque::pop_front) {
                    if !goes_on() {
                        drop(trial);
                        let unreached = leads.iter().filter(|&lead| !starts.contains_key(lead));
                        let held: Vec<_> = unreached.filter_map(|&it| Some((it, self.start_of_hold(it)?))).collect();
                        starts.extend(held);
                        return Ok(starts);
                    }
                    // A lone ask with no earmark fails if one like it, of its application, has just failed.
                    let is_plain = job.group.members.len() == 1 && job.earmarked.is_empty();
                    let kind = (trial.asks[job.lead].owner(), job.group.members[0].signature.clone());
                    let mut placer = Placer::for_query(&mut self.ranker, host);
                    if !(is_plain && failed.contains(&kind)) && start(&mut placer, &mut trial, &job, time, &mut ends)? {
                        starts.insert(job.lead, time);
                        order.push(rank(&trial, queue));
                        break;
                    }
                    failed.extend(is_plain.then_some(kind));
                    lines.entry(queue).or_default().push_back(job);
                }
            }
            let Some(&Reverse((next, _))) = ends.peek() else { break };
            time = next;
        }
        Ok(starts)
    }

    /// Work that has passed its estimate may run for any time, like work without one.
    fn known_ends(&self) -> Ends {
        let now = self.state.now;
        let end = |ask: &Ask| match ask.ledger_state()? {
            LedgerState::Releasing => Some(now),
            LedgerState::Allocated | LedgerState::Occupied => ask.expected_end().filter(|&end| end > now),
            _ => None,
        };
        self.state.asks.iter().filter_map(|(id, ask)| Some(Reverse((end(ask)?, id)))).collect()
    }

    fn waiting_job(&self, lead: AskId) -> Option<Waiting> {
        let may_start = !self.is_left_to_plans(lead) && self.state.lacks_slot(self.state.asks[lead].owner()).is_none();
        let group = self.group_of(lead).ok().filter(|group| may_start && !group.members.is_empty())?;
        let mut earmarked = self.earmarked_with(lead);
        earmarked.extend(group.asks().filter(|&ask| self.state.asks[ask].has_earmark()));
        earmarked.sort_unstable();
        earmarked.dedup();
        Some(Waiting { lead, group, earmarked })
    }
}

/// Start the job on trial if it has room, its own earmarks included.
fn start(placer: &mut Placer, trial: &mut Transaction, job: &Waiting, time: Time, ends: &mut Ends) -> Answer<bool> {
    let mut unheld = Transaction::new(trial);
    unheld.remove_from_nodes(job.earmarked.iter().copied());
    let Some(layout) = placer.lay_out(&mut unheld, &job.group, &mut FreeRoom)? else { return Ok(false) };
    drop(unheld);
    trial.remove_from_nodes(job.earmarked.iter().copied());
    trial.place_all(&layout);
    ends.extend(layout.iter().filter_map(|&(ask, _)| Some(Reverse((time + trial.asks[ask].options.duration?, ask)))));
    Ok(true)
}
