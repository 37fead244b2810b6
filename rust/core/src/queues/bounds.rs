//! Volcano's shares, and the bounds that they and other queues' guarantees put on a queue as demand and nodes change.

use super::Queue;
use crate::config::Shares;
use crate::prelude::*;

/// What a queue is entitled to and may use. Both are empty unless `Switches::has_allotments`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allotment {
    pub share: Amounts,
    /// It names only the resources in which the queue could otherwise use more.
    pub bound: Amounts,
    /// The allocated and pending amounts that it was worked out from.
    demand: Totals,
    is_known: bool,
}

fn demand_of(queue: &Queue) -> Totals {
    let mut demand = queue.allocated.clone();
    queue.pending.iter().for_each(|(resource, amount)| demand.add_one(resource, amount));
    demand
}

fn clamped(amount: i128) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

impl State {
    /// Starting an ask changes no demand, so a run of decisions needs no new allotments.
    pub(crate) fn allotments_are_stale(&self) -> bool {
        let follows_demand = self.switches.shares == Shares::Proportion;
        let has_changed =
            |queue: &Queue| !queue.allotment.is_known || (follows_demand && demand_of(queue) != queue.allotment.demand);
        self.queues.all_stale || self.queues.stale.iter().map(|&id| &self.queues[id]).any(has_changed)
    }

    /// The allotment of each queue of a partition.
    pub(crate) fn allotments(&self, partition: PartitionId) -> Vec<(QueueId, Allotment)> {
        let (switches, partition) = (&self.switches, &self.partitions[partition]);
        // Volcano shares out everything but a node's number of pods.
        let shared = partition.capacity.iter().filter(|&(resource, _)| Some(resource) != self.names.get("pods"));
        let cluster: Amounts = shared.map(|(resource, total)| (resource, clamped(total))).collect();
        let mut found = Vec::new();
        // Each parent, with the most that it may use and the share that its children divide.
        let mut parents = vec![(partition.root, cluster.clone(), cluster.clone())];
        while let Some((parent, ceiling, share)) = parents.pop() {
            let ids = &self.queues[parent].children;
            let children: Vec<_> = ids.iter().map(|&child| &self.queues[child]).collect();
            let mut ceilings = vec![Amounts::default(); ids.len()];
            let mut allotments: Vec<_> = children
                .iter()
                .map(|child| Allotment { demand: demand_of(child), is_known: true, ..Allotment::default() })
                .collect();
            for (resource, whole) in cluster.iter() {
                let guarantee = |child: &Queue| i128::from(child.settings.guaranteed.or_zero(resource));
                let kept = if switches.keep_guarantees { children.iter().map(|it| guarantee(it)).sum() } else { 0 };
                let open = (i128::from(ceiling.or_zero(resource)) - kept).max(0);
                let mut claims = Vec::with_capacity(ids.len());
                for ((child, allotment), ceiling) in children.iter().zip(&mut allotments).zip(&mut ceilings) {
                    let left = clamped(if kept > 0 { open + guarantee(child) } else { open });
                    let most = child.settings.max.get(resource).map_or(left, |max| max.min(left));
                    ceiling.set(resource, most);
                    if kept > guarantee(child) {
                        allotment.bound.set(resource, left);
                    }
                    claims.push(Claim {
                        least: if allotment.demand == Totals::default() { 0.0 } else { guarantee(child) as f64 },
                        most: most.min(clamped(allotment.demand.get(resource))) as f64,
                        weight: child.settings.weight,
                    });
                }
                if switches.shares != Shares::Proportion {
                    continue;
                }
                let parts = divide_in_rounds(share.or_zero(resource) as f64, &claims);
                for ((allotment, claim), part) in allotments.iter_mut().zip(claims).zip(parts) {
                    // The margin keeps a rounding error from costing a whole unit.
                    let part = (part * (1.0 + 1e-12)) as i64;
                    allotment.share.set(resource, part);
                    if (part as f64) < claim.most && part < whole {
                        allotment.bound.set(resource, part);
                    }
                }
            }
            for ((&id, mut allotment), ceiling) in ids.iter().zip(allotments).zip(ceilings) {
                if switches.shares == Shares::Capacity {
                    allotment.share = stated_share(&self.queues[id], switches.keep_guarantees.then_some(&ceiling));
                }
                parents.extend((!self.queues[id].leaf).then(|| (id, ceiling, allotment.share.clone())));
                found.push((id, allotment));
            }
        }
        found
    }
}

/// Its `deserved`, cut to what it could ever use and raised to its guarantee.
fn stated_share(queue: &Queue, ceiling: Option<&Amounts>) -> Amounts {
    let mut share = queue.settings.guaranteed.clone();
    for (resource, deserved) in queue.settings.deserved.iter() {
        let most = ceiling.and_then(|it| it.get(resource)).unwrap_or(deserved);
        share.set(resource, deserved.min(most).max(share.or_zero(resource)));
    }
    share
}

/// One queue's claim on one resource. `least` wins over `most`.
struct Claim {
    least: f64,
    most: f64,
    weight: f64,
}

/// Hand out what is left by weight, round after round, among those that want more.
///
/// A guarantee above a queue's first part is not taken from the others' first parts, so the parts can add up to more.
fn divide_in_rounds(amount: f64, claims: &[Claim]) -> Vec<f64> {
    let (mut parts, mut left) = (vec![0.0; claims.len()], amount);
    let mut open: Vec<_> = (0..claims.len()).filter(|&it| claims[it].most.max(claims[it].least) > 0.0).collect();
    loop {
        let (weights, before) = (open.iter().map(|&it| claims[it].weight).sum::<f64>(), open.len());
        let per_weight = left / weights;
        open.retain(|&it| {
            let Claim { least, most, weight } = claims[it];
            let part = (parts[it] + per_weight * weight).min(most).max(least);
            left -= part - std::mem::replace(&mut parts[it], part);
            part < most
        });
        if left <= 0.0 || open.len() == before {
            return parts;
        }
    }
}
