//! The scores of `usage` for many nodes at a time, in floats that vector instructions can divide.
//!
//! A quotient of integers below 2^53 never rounds across an integer, so these equal the plain ones exactly.

use multiversion::multiversion;
use smallvec::SmallVec;

use super::Kernel;
use super::usage::{Dimension, Strategy};
use crate::arena::NodeId;
use crate::ask::Demand;
use crate::nodes::{Nodes, gather};

/// A hundred times this is still an exact float.
const LARGEST_EXACT: i64 = 1 << 46;
const FEWEST_NODES: usize = 8;

/// One resource of some nodes, and what the ask adds.
#[derive(Clone, Copy)]
struct Column<'a> {
    capacity: &'a [i64],
    /// Room, or else what is in use.
    amounts: &'a [i64],
    is_room: bool,
    asked: f64,
    weight: f64,
}

impl<'a> Column<'a> {
    /// `None` if the dimension does not count for this ask.
    fn new(dimension: &Dimension, nominal: bool, demand: &Demand, nodes: &'a Nodes) -> Option<Self> {
        let (resource, asked) = (dimension.resource, dimension.asked(demand));
        let nominal = demand.nominal.while_scored.get(resource.index()).filter(|_| nominal);
        (asked > 0 || !dimension.extended).then(|| Self {
            capacity: nodes.capacity().column(resource),
            amounts: if nominal.is_some() { nodes.nominal() } else { nodes.room() }.column(resource),
            is_room: nominal.is_none(),
            asked: *nominal.unwrap_or(&asked) as f64,
            weight: dimension.weight as f64,
        })
    }

    /// For each node: the capacity, and what is used without and with the ask.
    #[inline(always)]
    fn usage(self) -> impl Iterator<Item = (f64, f64, f64)> + 'a {
        self.capacity.iter().zip(self.amounts).map(move |(&capacity, &amount)| {
            let (capacity, amount) = (capacity as f64, amount.max(0) as f64);
            let before = if self.is_room { capacity - amount } else { amount };
            (capacity, before, if before + self.asked < capacity { before + self.asked } else { capacity })
        })
    }
}

/// Buffers that are kept between calls.
#[derive(Clone, Debug, Default)]
pub struct SimdBuffers {
    gathered: Vec<i64>,
    scores: Vec<f64>,
    weights: Vec<f64>,
}

impl SimdBuffers {
    /// Append the score of each of `nodes`. Returns false, and appends nothing, where there is no vector form.
    pub fn score(
        &mut self,
        kernel: &Kernel,
        demand: &Demand,
        all: &Nodes,
        nodes: &[NodeId],
        scores: &mut Vec<f64>,
    ) -> bool {
        let Some(mut columns) = (nodes.len() >= FEWEST_NODES).then(|| columns_of(kernel, demand, all)).flatten() else {
            return false;
        };
        // Scoring every slot is cheaper than picking most of them out.
        if 2 * nodes.len() > all.slots() && cover(&columns, all.slots()) {
            fill(kernel, &columns, all.slots(), &mut self.scores, &mut self.weights);
            gather(&self.scores, nodes, scores);
            return true;
        }
        self.gathered.clear();
        for column in columns.iter().flat_map(|column| [column.capacity, column.amounts]) {
            gather(column, nodes, &mut self.gathered);
        }
        for (column, gathered) in columns.iter_mut().zip(self.gathered.chunks(2 * nodes.len())) {
            (column.capacity, column.amounts) = gathered.split_at(nodes.len());
        }
        fill(kernel, &columns, nodes.len(), &mut self.scores, &mut self.weights);
        scores.extend_from_slice(&self.scores);
        true
    }

    /// Replace `scores` with those of the first `width` slots. Returns false where there is no vector form.
    pub fn score_slots(
        &mut self,
        kernel: &Kernel,
        demand: &Demand,
        all: &Nodes,
        width: usize,
        scores: &mut Vec<f64>,
    ) -> bool {
        let columns = columns_of(kernel, demand, all).filter(|columns| cover(columns, width));
        columns.map(|columns| fill(kernel, &columns, width, scores, &mut self.weights)).is_some()
    }
}

/// `None` if the kernel has no exact vector form.
fn columns_of<'a>(kernel: &Kernel, demand: &Demand, all: &'a Nodes) -> Option<SmallVec<[Column<'a>; 4]>> {
    let (dimensions, nominal) = match kernel {
        Kernel::Allocated { dimensions, strategy: Strategy::Least | Strategy::Most } => (dimensions, true),
        Kernel::Balanced { dimensions, .. } => (dimensions, false),
        _ => return None,
    };
    let columns: SmallVec<_> = dimensions.iter().filter_map(|it| Column::new(it, nominal, demand, all)).collect();
    let is_exact = dimensions.iter().all(|it| all.capacity().peak(it.resource) < LARGEST_EXACT);
    (is_exact && (nominal || columns.len() == 2)).then_some(columns)
}

fn cover(columns: &[Column], slots: usize) -> bool {
    columns.iter().all(|it| it.capacity.len().min(it.amounts.len()) >= slots)
}

fn fill(kernel: &Kernel, columns: &[Column], rows: usize, scores: &mut Vec<f64>, weights: &mut Vec<f64>) {
    scores.clear();
    scores.resize(rows, 0.0);
    if let Kernel::Balanced { improvement, .. } = kernel {
        return balanced(columns[0], columns[1], *improvement, scores);
    }
    weights.clone_from(scores);
    allocated(columns, matches!(kernel, Kernel::Allocated { strategy: Strategy::Most, .. }), scores, weights);
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn allocated(columns: &[Column], most: bool, sums: &mut [f64], weights: &mut [f64]) {
    for &column in columns {
        for ((sum, weights), (capacity, _, used)) in sums.iter_mut().zip(&mut *weights).zip(column.usage()) {
            let percent = (if most { used } else { capacity - used } * 100.0 / capacity).floor();
            *sum += if capacity > 0.0 { column.weight * percent } else { 0.0 };
            *weights += if capacity > 0.0 { column.weight } else { 0.0 };
        }
    }
    for (sum, &weights) in sums.iter_mut().zip(&*weights) {
        *sum = (*sum / if weights > 0.0 { weights } else { 1.0 }).floor();
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn balanced(first: Column, second: Column, improvement: bool, scores: &mut [f64]) {
    for ((score, first), second) in scores.iter_mut().zip(first.usage()).zip(second.usage()) {
        let balance = |used: f64, other_used: f64| {
            let balance = ((1.0 - ((used / first.0 - other_used / second.0) / 2.0).abs()) * 100.0).floor();
            if (first.0 > 0.0) & (second.0 > 0.0) { balance } else { 100.0 }
        };
        let (without, with) = (balance(first.1, second.1), balance(first.2, second.2));
        *score = if improvement { 50.0 + ((50.0 + with - without) / 2.0).floor() } else { with };
    }
}
