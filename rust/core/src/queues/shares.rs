//! How much of its fair share a queue has, and how much it is entitled to.

use ordered_float::OrderedFloat;
use rustc_hash::FxHashMap;

use super::Queue;
use crate::config::Shares;
use crate::prelude::*;
use crate::resources::ResourceSet;
use crate::resources::to_float;

impl State {
    /// Lower is served first: whether it has all that it is guaranteed, then its share.
    pub(crate) fn standing(&self, id: QueueId) -> (bool, OrderedFloat<f64>) {
        let queue = &self.queues[id];
        let (settings, cluster) = (&queue.settings, &self.partitions[queue.partition].capacity);
        let cluster = |resource| Some(to_float(cluster.get(resource))).filter(|&total| total > 0.0);
        let stated = |amounts: &Amounts, resource| amounts.get(resource).map(|amount| amount as f64);
        if self.switches.shares == Shares::Guarantee {
            let max =
                |resource| self.queues.path(id).find_map(|above| stated(&self.queues[above].settings.max, resource));
            let base = |it| stated(&settings.guaranteed, it).or_else(|| max(it)).or_else(|| cluster(it));
            return (true, self.largest_fraction(queue, base).into());
        }
        if self.switches.has_allotted_shares() {
            let share = &queue.allotment.share;
            let base = |resource| stated(share, resource).filter(|&it| it > 0.0);
            // A queue that deserves nothing is served as one that has just what it deserves.
            let deserves_nothing = self.switches.shares == Shares::Capacity && !deserves_anything(queue);
            return (true, if deserves_nothing { 1.0 } else { self.largest_fraction(queue, base) }.into());
        }
        for earmarked in [&settings.guaranteed, &settings.deserved].into_iter().filter(|it| !it.is_empty()) {
            let share = self.largest_fraction(queue, |resource| stated(earmarked, resource).filter(|&it| it > 0.0));
            if share < 1.0 {
                return (false, share.into());
            }
        }
        (true, (self.largest_fraction(queue, cluster) / settings.weight).into())
    }

    fn largest_fraction(&self, queue: &Queue, base: impl Fn(ResourceId) -> Option<f64>) -> f64 {
        let fraction =
            |resource: ResourceId, used: f64| base(resource).map(|base| if base > 0.0 { used / base } else { 1.0 });
        if self.switches.half_life.is_none() {
            return queue.allocated.iter().filter_map(|(it, used)| fraction(it, to_float(used))).fold(0.0, f64::max);
        }
        // Current use counts too, or one queue would win every decision until the clock moves.
        let used = |it: ResourceId| queue.allocated.get(it) as f64 + queue.remembered.get(it.index()).unwrap_or(&0.0);
        let in_use = self.names.alphabetical().iter().filter(|&&resource| used(resource) > 0.0);
        in_use.filter_map(|&resource| fraction(resource, used(resource) / 2.0)).fold(0.0, f64::max)
    }

    /// Update each queue's remembered use for `span` more of its current use.
    pub(crate) fn remember_use(&mut self, span: Time) {
        let Some(half_life) = self.switches.half_life.filter(|_| span > Time::ZERO) else { return };
        let kept = (-span.as_seconds() / half_life.as_seconds()).exp2();
        for id in self.queues.queues.ids() {
            let queue = &mut self.queues[id];
            queue.remembered.resize(self.names.slots(), 0.0);
            for resource in self.names.alphabetical() {
                let remembered = &mut queue.remembered[resource.index()];
                *remembered = *remembered * kept + queue.allocated.get(*resource) as f64 * (1.0 - kept);
            }
        }
        self.queues.invalidate_order();
    }

    /// Forget the remembered use of resources whose ids are freed.
    pub(crate) fn forget_use_except(&mut self, used: &ResourceSet) {
        for id in self.queues.queues.ids() {
            let remembered = self.queues[id].remembered.iter_mut().zip(ResourceId::all());
            remembered.filter(|(_, resource)| !used.contains(*resource)).for_each(|(amount, _)| *amount = 0.0);
        }
    }

    /// What each queue of a partition deserves under `Shares::Weighted`.
    pub fn deserved(&self, partition: PartitionId) -> FxHashMap<QueueId, Amounts> {
        let partition = &self.partitions[partition];
        let whole =
            partition.capacity.iter().map(|(resource, total)| (resource, i64::try_from(total).unwrap_or(i64::MAX)));
        let mut deserved = FxHashMap::from_iter([(partition.root, whole.collect::<Amounts>())]);
        for parent in self.queues.subtree(partition.root) {
            let children = &self.queues[parent].children;
            for (resource, amount) in deserved.entry(parent).or_default().clone().iter() {
                let bounds: Vec<_> =
                    children.iter().map(|&child| ShareBounds::of(&self.queues[child], resource)).collect();
                for (&child, part) in children.iter().zip(divide(amount as f64, &bounds)) {
                    deserved.entry(child).or_default().set(resource, part.round() as i64);
                }
            }
        }
        deserved
    }
}

pub(super) fn deserves_anything(queue: &Queue) -> bool {
    queue.allotment.share.iter().any(|(_, amount)| amount > 0)
}

/// A queue's part of one resource lies between `least` and `most`, and in between goes by weight.
struct ShareBounds {
    least: f64,
    most: f64,
    weight: f64,
}

impl ShareBounds {
    fn of(queue: &Queue, resource: ResourceId) -> Self {
        let settings = &queue.settings;
        let wanted = (queue.allocated.get(resource) + queue.pending.get(resource)) as f64;
        let most = settings.max.get(resource).map_or(wanted, |max| wanted.min(max as f64));
        let least = most.min(settings.guaranteed.or_zero(resource) as f64);
        match settings.deserved.get(resource).map(|stated| (stated as f64).min(most).max(least)) {
            Some(fixed) => Self { least: fixed, most: fixed, weight: 0.0 },
            None => Self { least, most, weight: settings.weight },
        }
    }

    fn at(&self, level: f64) -> f64 {
        (level * self.weight).clamp(self.least, self.most)
    }
}

/// Raise one level for all until `amount` is used up, so that what a queue does not want goes to the others.
fn divide(amount: f64, bounds: &[ShareBounds]) -> impl Iterator<Item = f64> {
    let weighted = bounds.iter().filter(|child| child.weight > 0.0);
    let (mut low, mut high) = (0.0, weighted.map(|child| child.most / child.weight).fold(0.0, f64::max));
    for _ in 0..f64::MANTISSA_DIGITS + 10 {
        let level = f64::midpoint(low, high);
        let is_enough = bounds.iter().map(|child| child.at(level)).sum::<f64>() <= amount;
        (low, high) = if is_enough { (level, high) } else { (low, level) };
    }
    bounds.iter().map(move |child| child.at(low))
}
