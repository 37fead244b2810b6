//! Refusing at once a job for which the nodes clearly lack room. A backfilling plan tries every waiting job each time.

use crate::config::Reservations;
use crate::engine::Engine;
use crate::prelude::*;

/// On more nodes than this, a lone ask's ranking gives the answer sooner than a count does.
const MOST_NODES_FOR_A_LONE_ASK: usize = 128;

/// To start, a job must place at least `count` members of the same size as the ask `like`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Need {
    pub like: AskId,
    pub count: i64,
    /// Whether all members have that size.
    pub is_uniform: bool,
}

/// The last count of places that fell short. It is reused, since the jobs of a backlog often have members of one size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortage {
    /// The clock of the nodes' changes, the partition, and the serial of the size.
    of: (u64, PartitionId, u64),
    places: i64,
}

impl Engine {
    /// Whether the job would not fit even once all leaving work has left. If it has another obstacle too, this is false
    /// so that the refusal names that one.
    pub(super) fn clearly_lacks_room(&mut self, job: JobId) -> bool {
        let Some(need) = self.need(job) else { return false };
        (need.count > 1 || self.state.nodes.slots() <= MOST_NODES_FOR_A_LONE_ASK)
            && !self.has_places(need)
            && !self.has_reservation(job)
            && self.state.lacks_slot(self.job(job).app).is_none()
            && self.state.first_excess(need.like).is_none()
    }

    fn has_reservation(&self, job: JobId) -> bool {
        self.state.switches.reservations == Reservations::Node
            && self.job(job).members(&self.state).any(|ask| ask.reserved_node.is_some())
    }

    pub(super) fn need(&mut self, job: JobId) -> Option<Need> {
        if self.job(job).need.is_none() || self.ranker.is_full_scan() {
            self.planning.jobs[job].need = self.need_of(job);
        }
        self.job(job).need
    }

    /// The job's need, or `None` if any member has room, an earmark, a required node or a backoff.
    pub(super) fn need_of(&self, job: JobId) -> Option<Need> {
        let (members, asks) = (&self.job(job).asks, &self.state.asks);
        let simply_waits = |&ask: &AskId| {
            self.is_waiting(ask)
                && asks[ask].placement.is_none()
                && !self.state.is_pinned(ask)
                && self.backoff_until(ask).is_none()
        };
        if !members.iter().all(simply_waits) {
            return None;
        }
        let (least, like) = (self.least_to_start(job, members).ok()?, members[0]);
        let others = members.iter().filter(|&&ask| asks[ask].demand != asks[like].demand).count();
        Some(Need { like, count: least.total - others as i64, is_uniform: others == 0 }).filter(|need| need.count > 0)
    }

    fn has_places(&mut self, Need { like, count, .. }: Need) -> bool {
        let (nodes, demand, partition) =
            (&self.state.nodes, &self.state.asks[like].demand, self.state.partition_of(like));
        let of = (nodes.changes().clock(), partition, demand.serial());
        if let Some(known) = self.planning.shortage.filter(|known| known.of == of && !self.ranker.is_full_scan()) {
            return known.places >= count;
        }
        let mut places = 0_i64;
        for node in nodes.open(partition).iter() {
            let leaving = nodes.releasing().contains(node).then(|| &nodes[node].ledger.releasing);
            let room = |resource| {
                let vacated = leaving.map_or(0, |leaving| i64::try_from(leaving.get(resource)).unwrap_or(i64::MAX));
                nodes.room().get(resource, node).saturating_add(vacated)
            };
            places = places.saturating_add(demand.times_within(room));
            if places >= count {
                return true;
            }
        }
        self.planning.shortage = Some(Shortage { of, places });
        false
    }
}
