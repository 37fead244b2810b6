//! Scores from how full a node would be. The steps and their rounding are those of the systems they come from.

use smallvec::SmallVec;

use super::NodeAmounts;
use crate::ask::Demand;
use crate::resources::{ResourceId, ResourceNames};

/// A resource that a score looks at.
#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    pub(super) resource: ResourceId,
    pub(super) weight: i64,
    /// An extended resource counts only for asks that want it.
    pub(super) extended: bool,
}

impl Dimension {
    pub fn new(names: &ResourceNames, resource: ResourceId, weight: i64) -> Self {
        let extended = !matches!(&**names.name(resource), "cpu" | "memory" | "ephemeral-storage");
        Self { resource, weight, extended }
    }

    pub(super) fn asked(&self, demand: &Demand) -> i64 {
        demand.charge.or_zero(self.resource)
    }

    /// The capacity, and what is used without and with the ask, capped at the capacity. `None` if it does not count.
    fn usage(&self, demand: &Demand, node: &impl NodeAmounts) -> Option<(i64, i64, i64)> {
        let (capacity, asked) = (node.capacity(self.resource), self.asked(demand));
        (capacity > 0 && (asked > 0 || !self.extended)).then(|| {
            let used = capacity - node.room(self.resource).max(0);
            (capacity, used, used.saturating_add(asked).min(capacity))
        })
    }

    /// The capacity and what would be used, with CPU and memory counted at their nominal amounts.
    fn nominal_usage(&self, demand: &Demand, node: &impl NodeAmounts) -> Option<(i64, i64)> {
        let Some(&asked) = demand.nominal.while_scored.get(self.resource.index()) else {
            return self.usage(demand, node).map(|(capacity, _, used)| (capacity, used));
        };
        let capacity = node.capacity(self.resource);
        (capacity > 0).then(|| (capacity, node.nominal(self.resource).saturating_add(asked).min(capacity)))
    }
}

fn percent(part: i64, whole: i64) -> i64 {
    part.checked_mul(100).map_or_else(|| (i128::from(part) * 100 / i128::from(whole)) as i64, |scaled| scaled / whole)
}

/// How a resource's use becomes its score.
#[derive(Clone, Debug)]
pub enum Strategy {
    Least,
    Most,
    /// A broken line through these points of percentage used and score.
    Shape(Vec<(i64, i64)>),
}

pub fn allocated(dimensions: &[Dimension], strategy: &Strategy, demand: &Demand, node: &impl NodeAmounts) -> i64 {
    let (mut sum, mut weights) = (0, 0);
    for dimension in dimensions {
        let Some((capacity, used)) = dimension.nominal_usage(demand, node) else { continue };
        let score = match strategy {
            Strategy::Least => percent(capacity - used, capacity),
            Strategy::Most => percent(used, capacity),
            Strategy::Shape(points) => match on_line(points, percent(used, capacity)) {
                0 => continue,
                score => score,
            },
        };
        sum += dimension.weight * score;
        weights += dimension.weight;
    }
    let rounding = if matches!(strategy, Strategy::Shape(_)) { weights / 2 } else { 0 };
    (sum + rounding).checked_div(weights).unwrap_or(0)
}

fn on_line(points: &[(i64, i64)], used: i64) -> i64 {
    match points.iter().position(|&(at, _)| used <= at) {
        Some(0) => points[0].1,
        Some(next) => {
            let ((from, low), (to, high)) = (points[next - 1], points[next]);
            low + (high - low) * (used - from) / (to - from)
        }
        None => points.last().map_or(0, |&(_, score)| score),
    }
}

pub fn balanced(dimensions: &[Dimension], improvement: bool, demand: &Demand, node: &impl NodeAmounts) -> i64 {
    let (mut without, mut with) = (SmallVec::<[f64; 4]>::new(), SmallVec::<[f64; 4]>::new());
    for (capacity, before, after) in dimensions.iter().filter_map(|dimension| dimension.usage(demand, node)) {
        without.push(before as f64 / capacity as f64);
        with.push(after as f64 / capacity as f64);
    }
    if improvement { 50 + (50 + balance(&with) - balance(&without)) / 2 } else { balance(&with) }
}

fn balance(fractions: &[f64]) -> i64 {
    let spread = match fractions {
        [] | [_] => 0.0,
        [first, second] => ((first - second) / 2.0).abs(),
        _ => {
            let count = fractions.len() as f64;
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
        }
    };
    ((1.0 - spread) * 100.0) as i64
}

/// What would be left, against the largest node of Alibaba's GPU trace: 128 cores and 8 devices.
pub fn best_fit(demand: &Demand, node: &impl NodeAmounts) -> i64 {
    let left = |resource| node.room(resource).saturating_sub(demand.charge.or_zero(resource)).max(0) as f64;
    let emptiness = 0.5 * left(ResourceId::CPU) / 128_000.0 + 0.5 * left(ResourceId::DEVICE) / 8000.0;
    (100.0 * (1.0 - emptiness)).max(0.0) as i64
}
