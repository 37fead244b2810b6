//! Scoring every slot at once. Where most nodes are feasible, that is faster than picking those out.

use multiversion::multiversion;

use super::attempt::PluginMask;
use super::evaluate::{Evaluator, add_points};
use crate::host::Normalization;
use crate::kube::{Rows, extremes};
use crate::nodes::{NodeSet, Nodes};
use crate::prelude::*;

/// A slot costs about a fifth of what a listed node does.
const MOST_SLOTS_PER_NODE: usize = 5;
const FEWEST_NODES: usize = 8;

/// The feasible nodes, and the points of every slot.
#[derive(Clone, Debug, Default)]
pub struct SlotScores {
    nodes: NodeSet,
    is_feasible: Vec<bool>,
    points: Vec<i64>,
    values: Vec<f64>,
}

impl SlotScores {
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> + '_ {
        self.nodes.iter().map(|node| (node, self.points[node.index()]))
    }

    pub fn best(&self, nodes: &Nodes) -> Option<NodeId> {
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        fn highest(points: &[i64], is_feasible: &[bool]) -> i64 {
            points.iter().zip(is_feasible).fold(0, |highest, (&points, &it)| highest.max(points & -i64::from(it)))
        }
        let mut tied = NodeSet::where_points(&self.points, highest(&self.points, &self.is_feasible));
        tied.keep_only(&self.nodes);
        tied.iter().min_by_key(|&node| nodes.tie_break(node))
    }
}

impl Evaluator<'_> {
    /// Returns false, and scores nothing, if there are too few nodes or if a scorer has no form that covers all slots.
    pub fn score_slots(&mut self, nodes: &NodeSet, scorers: PluginMask, scores: &mut SlotScores) -> bool {
        let (state, signature) = (self.state, &*self.attempt.signature);
        let width = state.nodes.slots().next_multiple_of(64);
        if nodes.count() < FEWEST_NODES.max(state.nodes.slots() / MOST_SLOTS_PER_NODE) || !self.attempt.is_native(state)
        {
            return false;
        }
        let SlotScores { is_feasible, points, values, .. } = scores;
        nodes.expand(width, is_feasible);
        points.clear();
        points.resize(width, 0);
        for position in scorers {
            let plugin = state.pipeline.plugin(self.attempt.plugin(state, position));
            if let Some(program) = signature.program(position) {
                if !program.score(state, Rows::Slots(is_feasible), values) {
                    continue;
                }
            } else if !(plugin.kernel.as_ref())
                .is_some_and(|kernel| self.simd.score_slots(kernel, &signature.demand, &state.nodes, width, values))
            {
                return false;
            }
            if matches!(plugin.normalization, Normalization::Max | Normalization::Reverse) {
                scale_to_highest(
                    extremes(values, is_feasible).1,
                    plugin.normalization == Normalization::Reverse,
                    values,
                );
            }
            add_points(plugin, values, points);
        }
        scores.nodes.clone_from(nodes);
        true
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn scale_to_highest(highest: f64, is_reversed: bool, values: &mut [f64]) {
    for value in values {
        let score = if highest > 0.0 { (100.0 * *value / highest).floor().clamp(0.0, 100.0) } else { 0.0 };
        *value = if is_reversed { 100.0 - score } else { score };
    }
}
