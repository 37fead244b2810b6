//! Filters and scores over a list of nodes, one plugin at a time. Rankings and scans both come through here.

use multiversion::multiversion;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::answers::AnswerCache;
use super::attempt::{Attempt, Phase, RetryOn, Signature};
use super::groups::NodeGroup;
use crate::host::{Call, Normalization, Plugin, PluginSignature};
use crate::kernels::SimdBuffers;
use crate::kube::{NodeFilter, Rows};
use crate::nodes::NodeSet;
use crate::prelude::*;

/// Scores are summed as integers, so that the total does not depend on the order of the terms.
pub const POINTS_PER_SCORE: f64 = 1e9;

#[inline(always)]
fn to_points(plugin: &Plugin, score: f64) -> i64 {
    (score * (plugin.weight * POINTS_PER_SCORE) + 0.5) as i64
}

pub fn add_points(plugin: &Plugin, scores: &[f64], points: &mut [i64]) {
    /// Between 2^52 and 2^53 a float's low bits are its integer part, so adding this converts without a branch.
    const UNITS: f64 = (1_u64 << 52) as f64;
    #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn add_small(scale: f64, scores: &[f64], points: &mut [i64]) {
        for (points, score) in points.iter_mut().zip(scores) {
            *points += (((score * scale + 0.5).floor() + UNITS).to_bits() - UNITS.to_bits()) as i64;
        }
    }
    match plugin.weight * POINTS_PER_SCORE {
        scale if 101.0 * scale < UNITS => add_small(scale, scores, points),
        _ => points.iter_mut().zip(scores).for_each(|(points, &score)| *points += to_points(plugin, score)),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Candidates {
    pub nodes: Vec<NodeId>,
    pub points: Vec<i64>,
    /// The nodes that a filter took out, unless only a change to the node itself could bring them back.
    pub refused: Vec<(NodeId, RetryOn)>,
    /// Each node's group key, one after another.
    pub keys: Vec<u64>,
    /// After a scan, a set that holds all of `nodes`.
    within: Option<NodeSet>,
    values: Vec<f64>,
    places: Vec<u32>,
}

impl Candidates {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.points.clear();
        self.refused.clear();
        self.within = None;
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> + '_ {
        self.nodes.iter().copied().zip(self.points.iter().copied())
    }

    /// What would have to change for any refused node to be admitted, and no less than `least`.
    pub fn retry_on(&self, least: RetryOn) -> RetryOn {
        self.refused.iter().map(|&(_, retry_on)| retry_on).fold(least, RetryOn::max)
    }

    /// Keep the nodes that `admits`, which is given each one's place.
    fn retain(&mut self, retry_on: RetryOn, admits: impl Fn(usize, NodeId) -> bool) {
        let Self { nodes, points, refused, .. } = self;
        let Some(first_refused) = nodes.iter().enumerate().position(|(place, &node)| !admits(place, node)) else {
            return;
        };
        if retry_on > RetryOn::Room {
            refused.extend(
                nodes.iter().enumerate().filter(|&(place, &it)| !admits(place, it)).map(|(_, &it)| (it, retry_on)),
            );
        }
        let mut kept = first_refused;
        for place in first_refused..nodes.len() {
            let node = nodes[place];
            (nodes[kept], points[kept]) = (node, points[place]);
            kept += usize::from(admits(place, node));
        }
        nodes.truncate(kept);
        points.truncate(kept);
    }
}

/// The distinct raw values among some nodes, and how many nodes have each.
#[derive(Clone, Default)]
struct ValueCounts {
    values: SmallVec<[(f64, usize); 8]>,
    /// Kept only once there are too many values to search.
    places: FxHashMap<u64, usize>,
}

impl ValueCounts {
    /// Count one node per value, and note where each is listed.
    fn count_all(&mut self, values: &[f64], places: &mut Vec<u32>) {
        places.clear();
        match values.first().filter(|&&first| values.iter().fold(true, |all, &value| all & (value == first))) {
            Some(&only) => places.resize(values.len(), self.count(only, values.len()) as u32),
            None => places.extend(values.iter().map(|&value| self.count(value, 1) as u32)),
        }
    }

    #[inline]
    fn count(&mut self, value: f64, nodes: usize) -> usize {
        let next = self.values.len();
        let among_first = self.values.iter().take(self.values.inline_size()).position(|&(known, _)| known == value);
        let place = match among_first {
            Some(place) => place,
            None if next < self.values.inline_size() => next,
            None => *self.places.entry(value.to_bits()).or_insert(next),
        };
        if place == next {
            self.values.push((value, 0));
        }
        self.values[place].1 += nodes;
        place
    }
}

pub struct Evaluator<'a> {
    pub state: &'a State,
    pub host: &'a mut dyn Host,
    pub attempt: &'a Attempt,
    pub answers: &'a mut AnswerCache,
    pub simd: &'a mut SimdBuffers,
    pub max_tables: usize,
    /// Read each node's own ledger rather than the columns.
    pub plain: bool,
}

impl<'a> Evaluator<'a> {
    /// Run the cached phase over all nodes with room.
    pub fn scan(&mut self, candidates: &mut Candidates) -> Answer<()> {
        let (nodes, rest) = self.narrow(candidates)?;
        self.run_within(nodes, rest, candidates)
    }

    /// The nodes with room that pass the leading filters which work on whole sets, and the rest of the cached phase.
    pub fn narrow(&mut self, candidates: &mut Candidates) -> Answer<(NodeSet, Phase)> {
        let (mut phase, signature) = (self.attempt.cached, &self.attempt.signature);
        let mut nodes = self.state.nodes.scan(signature.partition, &signature.demand);
        for position in phase.filters {
            match (self.attempt.node_filter(position), self.position(position)) {
                (Some(filter), _) => {
                    let (refused, retry_on) =
                        (self.refused_by(position, filter, &nodes)?, self.attempt.retry_on(self.state, position));
                    if retry_on > RetryOn::Room {
                        candidates.refused.extend(refused.iter().map(|node| (node, retry_on)));
                    }
                    nodes.remove_all(&refused);
                }
                (None, (call, plugin @ Plugin { is_static: true, .. }, PluginSignature::Token(token))) => {
                    self.answers
                        .open(call, plugin, token, self.max_tables, &[])
                        .keep_admitted(self.host, &mut nodes)?;
                }
                _ => break,
            }
            phase.filters.remove(position);
        }
        Ok((nodes, phase))
    }

    /// Apply the programs that count pods. Returns the rest of the uncached phase, and what any refused node waits for.
    pub fn narrow_by_counts(&self, nodes: &mut NodeSet) -> (Phase, RetryOn) {
        let (mut phase, before) = (self.attempt.uncached, nodes.count());
        for position in phase.domain_filters {
            if let Some(filter) = self.attempt.node_filter(position) {
                if !nodes.is_empty() {
                    nodes.keep_only(&filter.admitted(self.state));
                }
                phase.domain_filters.remove(position);
            }
        }
        (phase, if nodes.count() < before { RetryOn::NodeChange } else { RetryOn::Room })
    }

    pub fn run_within(&mut self, nodes: NodeSet, phase: Phase, candidates: &mut Candidates) -> Answer<()> {
        nodes.append_to(&mut candidates.nodes);
        candidates.within = Some(nodes);
        self.run(phase, candidates)
    }

    /// Run the cached phase over those of these nodes that have room.
    #[inline]
    pub fn run_among(&mut self, nodes: &[NodeId], candidates: &mut Candidates) -> Answer<()> {
        let Signature { partition, demand, .. } = &*self.attempt.signature;
        candidates.nodes.extend(nodes.iter().filter(|&&node| self.state.nodes.takes(node, *partition, demand)));
        self.run(self.attempt.cached, candidates)
    }

    pub fn run(&mut self, phase: Phase, candidates: &mut Candidates) -> Answer<()> {
        candidates.points.resize(candidates.nodes.len(), 0);
        for position in phase.filters.union(phase.domain_filters) {
            if phase.filters.contains(position) {
                self.filter(position, candidates)?;
            }
            if phase.domain_filters.contains(position) {
                self.filter_by_domain(position, candidates)?;
            }
        }
        phase.scorers.into_iter().try_for_each(|position| self.score(position, candidates).map(drop))
    }

    /// Fill in each candidate's group key.
    pub fn group(&mut self, candidates: &mut Candidates) -> Answer<()> {
        let width = self.attempt.grouped.count();
        candidates.keys.resize(width * candidates.nodes.len(), 0);
        for (column, position) in self.attempt.grouped.enumerate() {
            self.raw_values(position, candidates)?;
            let Candidates { keys, values, .. } = candidates;
            keys.iter_mut().skip(column).step_by(width).zip(&*values).for_each(|(key, value)| *key = value.to_bits());
        }
        Ok(())
    }

    /// Run the uncached phase per group and not per node. Each group gets its points, or `None` if it is refused.
    #[inline]
    pub fn evaluate_groups(&mut self, groups: &[NodeGroup], bonuses: &mut Vec<Option<i64>>) -> Answer<RetryOn> {
        bonuses.clear();
        bonuses.extend(groups.iter().map(|group| (group.size() > 0).then_some(0)));
        if self.attempt.grouped.is_empty() { Ok(RetryOn::Room) } else { self.run_by_group(groups, bonuses) }
    }

    fn run_by_group(&mut self, groups: &[NodeGroup], bonuses: &mut [Option<i64>]) -> Answer<RetryOn> {
        let (Attempt { uncached, grouped, .. }, mut retry_on) = (self.attempt, RetryOn::Room);
        for filtering in [true, false] {
            let positions = if filtering { uncached.domain_filters } else { uncached.scorers };
            for (column, position) in grouped.enumerate().filter(|&(_, position)| positions.contains(position)) {
                let mut counts = ValueCounts::default();
                let count = |(group, _): (&NodeGroup, _)| counts.count(f64::from_bits(group.key[column]), group.size());
                let places: SmallVec<[usize; 16]> =
                    groups.iter().zip(&*bonuses).filter(|(_, it)| it.is_some()).map(count).collect();
                let alive = bonuses.iter_mut().filter(|bonus| bonus.is_some()).zip(places);
                if filtering {
                    let admitted = self.admitted(position, &counts)?;
                    for (bonus, _) in alive.filter(|&(_, place)| !admitted[place]) {
                        (*bonus, retry_on) = (None, RetryOn::NodeChange);
                    }
                } else if let Some(points) = self.normalized(position, &counts)? {
                    alive.for_each(|(bonus, place)| *bonus = bonus.map(|bonus| bonus + points[place]));
                }
            }
        }
        Ok(retry_on)
    }

    /// Add one plugin's points. Returns whether it took part.
    pub fn score(&mut self, position: usize, candidates: &mut Candidates) -> Answer<bool> {
        let (call, plugin, _) = self.position(position);
        let nodes = &candidates.nodes;
        if nodes.is_empty() || (plugin.hooks.pre_score_sees_nodes && !self.host.pre_score(call, nodes)?) {
            return Ok(false);
        }
        let program = self.attempt.signature.program(position);
        match program {
            Some(program) if !program.score(self.state, Rows::Nodes(nodes), &mut candidates.values) => {
                return Ok(false);
            }
            Some(_) => (),
            None => self.raw_values(position, candidates)?,
        }
        let Candidates { nodes, points, values, places, .. } = candidates;
        // A program that stands for `score_domains` gives final scores.
        let is_final = program.is_some() && plugin.normalization == Normalization::Domains;
        if plugin.normalization.goes_by_value() && !is_final {
            let mut counts = ValueCounts::default();
            counts.count_all(values, places);
            let Some(normalized) = self.normalized(position, &counts)? else { return Ok(false) };
            match normalized.as_slice() {
                &[only] => points.iter_mut().for_each(|points| *points += only),
                normalized => {
                    points.iter_mut().zip(&*places).for_each(|(points, &it)| *points += normalized[it as usize])
                }
            }
            return Ok(true);
        }
        if plugin.normalization == Normalization::Hook {
            self.host.normalize(call, nodes, values)?;
        }
        add_points(plugin, values, points);
        Ok(true)
    }

    fn position(&self, position: usize) -> (Call<'a>, &'a Plugin, PluginSignature) {
        let plugin = self.attempt.plugin(self.state, position);
        let call = Call { state: self.state, plugin, ask: self.attempt.ask };
        (call, self.state.pipeline.plugin(plugin), self.attempt.signature.per_plugin[position])
    }

    fn filter(&mut self, position: usize, candidates: &mut Candidates) -> Answer<()> {
        let ((call, plugin, signed), retry_on) = (self.position(position), self.attempt.retry_on(self.state, position));
        if let Some(filter) = self.attempt.node_filter(position) {
            if filter.defers() {
                let refused = self.refused_by(position, filter, &candidates.nodes.iter().copied().collect())?;
                candidates.retain(retry_on, |_, node| !refused.contains(node));
            } else if !candidates.nodes.is_empty() {
                let admitted = filter.admitted(self.state);
                candidates.retain(retry_on, |_, node| admitted.contains(node));
            }
        } else if let PluginSignature::Token(token) = signed {
            let mut memo = self.answers.open(call, plugin, token, self.max_tables, &candidates.nodes);
            let admitted = memo.admitted(self.host, candidates.nodes.iter().copied())?;
            candidates.retain(retry_on, |_, node| admitted.contains(node));
        } else {
            let ask = |&node: &NodeId| Ok(self.host.filter(call, node)?.is_none());
            let admits: Vec<bool> = candidates.nodes.iter().map(ask).collect::<Answer<_>>()?;
            candidates.retain(retry_on, |place, _| admits[place]);
        }
        Ok(())
    }

    /// Those of `nodes` that a program refuses. Where it defers, the plugin's own filter is asked.
    fn refused_by(&mut self, position: usize, filter: &NodeFilter, nodes: &NodeSet) -> Answer<NodeSet> {
        let mut refused = nodes.without(&filter.admitted(self.state));
        if let (true, (call, plugin, PluginSignature::Token(token))) =
            (filter.defers() && !refused.is_empty(), self.position(position))
        {
            let doubtful: Vec<_> = refused.iter().collect();
            let mut memo = self.answers.open(call, plugin, token, self.max_tables, &doubtful);
            refused.remove_all(memo.admitted(self.host, doubtful.iter().copied())?);
        }
        Ok(refused)
    }

    fn filter_by_domain(&mut self, position: usize, candidates: &mut Candidates) -> Answer<()> {
        if let Some(filter) = self.attempt.node_filter(position) {
            let admitted = filter.admitted(self.state);
            candidates.retain(RetryOn::NodeChange, |_, node| admitted.contains(node));
            return Ok(());
        }
        self.raw_values(position, candidates)?;
        let mut counts = ValueCounts::default();
        let mut places = Vec::new();
        counts.count_all(&candidates.values, &mut places);
        let admitted = self.admitted(position, &counts)?;
        let retry_on = self.attempt.retry_on(self.state, position).max(RetryOn::NodeChange);
        candidates.retain(retry_on, |index, _| admitted[places[index] as usize]);
        Ok(())
    }

    /// Scores before they are normalized, or the tokens of domains.
    fn raw_values(&mut self, position: usize, Candidates { nodes, within, values, .. }: &mut Candidates) -> Answer<()> {
        let (call, plugin, signed) = self.position(position);
        let (all, demand) = (&self.state.nodes, &*self.attempt.signature.demand);
        values.clear();
        if let Some(program) = self.attempt.signature.program(position) {
            program.score(self.state, Rows::Nodes(nodes), values);
            return Ok(());
        }
        match (plugin.kernel.as_ref().filter(|_| !plugin.hooks.score), signed) {
            _ if nodes.is_empty() => (),
            (Some(kernel), _) if self.plain => {
                values.extend(nodes.iter().map(|&node| kernel.score(demand, &all[node].ledger) as f64));
            }
            (Some(kernel), _) if self.simd.score(kernel, demand, all, nodes, values) => (),
            (Some(kernel), _) => values.extend(nodes.iter().map(|&node| kernel.score(demand, &(all, node)) as f64)),
            (None, PluginSignature::Token(token)) => {
                let mut memo = self.answers.open(call, plugin, token, self.max_tables, nodes);
                memo.scores(self.host, nodes, within.as_ref(), values)?;
            }
            (None, _) => *values = self.host.score(call, nodes)?,
        }
        Ok(())
    }

    fn admitted(&mut self, position: usize, counts: &ValueCounts) -> Answer<SmallVec<[bool; 16]>> {
        let (call, ..) = self.position(position);
        counts.values.iter().map(|&(domain, _)| Ok(self.host.filter_domain(call, domain)?.is_none())).collect()
    }

    /// The points for each distinct raw value, or `None` if the plugin skips.
    fn normalized(
        &mut self,
        position: usize,
        ValueCounts { values, .. }: &ValueCounts,
    ) -> Answer<Option<SmallVec<[i64; 8]>>> {
        let (call, plugin, _) = self.position(position);
        if values.is_empty() {
            return Ok(None);
        }
        if plugin.normalization == Normalization::Domains {
            let scores = self.host.score_domains(call, values)?;
            return Ok(scores.map(|scores| scores.into_iter().map(|score| to_points(plugin, score)).collect()));
        }
        let highest = values.iter().map(|&(value, _)| value).fold(0.0, f64::max);
        let points = |&(value, _): &(f64, usize)| {
            let score = if highest > 0.0 { (100.0 * value / highest).floor().clamp(0.0, 100.0) } else { 0.0 };
            to_points(plugin, if plugin.normalization == Normalization::Reverse { 100.0 - score } else { score })
        };
        Ok(Some(values.iter().map(points).collect()))
    }
}
