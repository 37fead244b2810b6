//! Filters and scores over a list of nodes, one plugin at a time. Rankings and scans both come through here.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::answers::Answers;
use super::heap::Group;
use super::plan::{Lack, Phase, Plan};
use crate::arena::NodeId;
use crate::host::{Answer, Call, Finish, Host, Mark, Plugin};
use crate::state::State;

/// Scores are summed as integers, so that the total does not depend on the order of the terms.
pub const POINTS_PER_SCORE: f64 = 1e9;

fn to_points(plugin: &Plugin, score: f64) -> i64 {
    (score * (plugin.weight * POINTS_PER_SCORE) + 0.5) as i64
}

#[derive(Debug, Default)]
pub struct Candidates {
    pub nodes: Vec<NodeId>,
    pub points: Vec<i64>,
    /// The nodes that a filter took out, unless only a change to the node itself could bring them back.
    pub refused: Vec<(NodeId, Lack)>,
    /// Each node's group key, one after another.
    pub keys: Vec<u64>,
    values: Vec<f64>,
}

impl Candidates {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.points.clear();
        self.refused.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> + '_ {
        self.nodes.iter().copied().zip(self.points.iter().copied())
    }

    fn retain(&mut self, lack: Lack, mut admits: impl FnMut(usize, NodeId) -> Answer<bool>) -> Answer<()> {
        let mut kept = 0;
        for place in 0..self.nodes.len() {
            let node = self.nodes[place];
            if admits(place, node)? {
                (self.nodes[kept], self.points[kept]) = (node, self.points[place]);
                kept += 1;
            } else if lack > Lack::Room {
                self.refused.push((node, lack));
            }
        }
        self.nodes.truncate(kept);
        self.points.truncate(kept);
        Ok(())
    }
}

/// The distinct raw values among some nodes, and how many nodes have each.
#[derive(Default)]
struct Census {
    values: SmallVec<[(f64, usize); 8]>,
    /// Kept only once there are too many values to search.
    places: FxHashMap<u64, usize>,
}

impl Census {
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
    pub plan: &'a Plan,
    pub answers: &'a mut Answers,
    pub max_tables: usize,
    /// Read each node's own ledger rather than the columns.
    pub plain: bool,
}

impl<'a> Evaluator<'a> {
    pub fn run(&mut self, phase: Phase, candidates: &mut Candidates) -> Answer<()> {
        candidates.points.resize(candidates.nodes.len(), 0);
        for stage in phase.filters.union(phase.domain_filters) {
            if phase.filters.contains(stage) {
                self.filter(stage, candidates)?;
            }
            if phase.domain_filters.contains(stage) {
                self.filter_by_domain(stage, candidates)?;
            }
        }
        phase.scorers.into_iter().try_for_each(|stage| self.score(stage, candidates).map(drop))
    }

    /// Fill in each candidate's group key.
    pub fn group(&mut self, Candidates { nodes, keys, values, .. }: &mut Candidates) -> Answer<()> {
        let width = self.plan.grouped.count();
        keys.resize(width * nodes.len(), 0);
        for (column, stage) in self.plan.grouped.enumerate() {
            self.raw_values(stage, nodes, values)?;
            keys.iter_mut().skip(column).step_by(width).zip(&*values).for_each(|(key, value)| *key = value.to_bits());
        }
        Ok(())
    }

    /// What `run` does node by node for the fresh phase, done group by group: each group's points, or `None`.
    pub fn judge_groups(&mut self, groups: &[Group], bonuses: &mut Vec<Option<i64>>) -> Answer<Lack> {
        bonuses.clear();
        bonuses.extend(groups.iter().map(|group| (!group.entries.is_empty()).then_some(0)));
        let (Plan { fresh, grouped, .. }, mut lack) = (self.plan, Lack::Room);
        for filtering in [true, false] {
            let stages = if filtering { fresh.domain_filters } else { fresh.scorers };
            for (column, stage) in grouped.enumerate().filter(|&(_, stage)| stages.contains(stage)) {
                let mut census = Census::default();
                let count =
                    |(group, _): (&Group, _)| census.count(f64::from_bits(group.key[column]), group.entries.len());
                let places: SmallVec<[usize; 16]> =
                    groups.iter().zip(&*bonuses).filter(|(_, it)| it.is_some()).map(count).collect();
                let alive = bonuses.iter_mut().filter(|bonus| bonus.is_some()).zip(places);
                if filtering {
                    let admitted = self.admitted(stage, &census)?;
                    for (bonus, _) in alive.filter(|&(_, place)| !admitted[place]) {
                        (*bonus, lack) = (None, Lack::NodeChange);
                    }
                } else if let Some(points) = self.finished(stage, &census)? {
                    alive.for_each(|(bonus, place)| *bonus = bonus.map(|bonus| bonus + points[place]));
                }
            }
        }
        Ok(lack)
    }

    /// Add one plugin's points. Returns whether it took part.
    pub fn score(&mut self, stage: usize, candidates: &mut Candidates) -> Answer<bool> {
        let (call, plugin, _) = self.stage(stage);
        let Candidates { nodes, points, values, .. } = candidates;
        if nodes.is_empty() || (plugin.hooks.pre_score_sees_nodes && !self.host.pre_score(call, nodes)?) {
            return Ok(false);
        }
        self.raw_values(stage, nodes, values)?;
        if plugin.finish.goes_by_value() {
            let mut census = Census::default();
            let places: Vec<_> = values.iter().map(|&value| census.count(value, 1)).collect();
            let Some(finished) = self.finished(stage, &census)? else { return Ok(false) };
            points.iter_mut().zip(places).for_each(|(points, place)| *points += finished[place]);
            return Ok(true);
        }
        if plugin.finish == Finish::Hook {
            self.host.normalize(call, nodes, values)?;
        }
        points.iter_mut().zip(values).for_each(|(points, score)| *points += to_points(plugin, *score));
        Ok(true)
    }

    fn stage(&self, stage: usize) -> (Call<'a>, &'a Plugin, Mark) {
        let plugin = self.plan.plugin(self.state, stage);
        let call = Call { state: self.state, plugin, ask: self.plan.ask };
        (call, self.state.pipeline.plugin(plugin), self.plan.signature.marks[stage])
    }

    fn filter(&mut self, stage: usize, candidates: &mut Candidates) -> Answer<()> {
        let ((call, plugin, mark), lack) = (self.stage(stage), self.plan.lack(self.state, stage));
        match mark {
            Mark::Token(token) => {
                let mut memo = self.answers.open(call, plugin, token, self.max_tables);
                candidates.retain(lack, |_, node| memo.admits(self.host, node))
            }
            _ => candidates.retain(lack, |_, node| Ok(self.host.filter(call, node)?.is_none())),
        }
    }

    fn filter_by_domain(&mut self, stage: usize, candidates: &mut Candidates) -> Answer<()> {
        self.raw_values(stage, &candidates.nodes, &mut candidates.values)?;
        let mut census = Census::default();
        let places: Vec<_> = candidates.values.iter().map(|&value| census.count(value, 1)).collect();
        let admitted = self.admitted(stage, &census)?;
        let lack = self.plan.lack(self.state, stage).max(Lack::NodeChange);
        candidates.retain(lack, |index, _| Ok(admitted[places[index]]))
    }

    /// Scores before they are finished, or the tokens of domains.
    fn raw_values(&mut self, stage: usize, nodes: &[NodeId], values: &mut Vec<f64>) -> Answer<()> {
        let (call, plugin, mark) = self.stage(stage);
        let (all, demand) = (&self.state.nodes, &*self.plan.signature.demand);
        values.clear();
        match (plugin.kernel.as_ref().filter(|_| !plugin.hooks.score), mark) {
            _ if nodes.is_empty() => (),
            (Some(kernel), _) if self.plain => {
                values.extend(nodes.iter().map(|&node| kernel.score(demand, &all[node].ledger) as f64));
            }
            (Some(kernel), _) => values.extend(nodes.iter().map(|&node| kernel.score(demand, &(all, node)) as f64)),
            (None, Mark::Token(token)) => {
                self.answers.open(call, plugin, token, self.max_tables).scores(self.host, nodes, values)?;
            }
            (None, _) => *values = self.host.score(call, nodes)?,
        }
        Ok(())
    }

    fn admitted(&mut self, stage: usize, census: &Census) -> Answer<SmallVec<[bool; 16]>> {
        let (call, ..) = self.stage(stage);
        census.values.iter().map(|&(domain, _)| Ok(self.host.filter_domain(call, domain)?.is_none())).collect()
    }

    /// The points for each distinct raw value, or `None` if the plugin skips.
    fn finished(&mut self, stage: usize, Census { values, .. }: &Census) -> Answer<Option<SmallVec<[i64; 8]>>> {
        let (call, plugin, _) = self.stage(stage);
        if values.is_empty() {
            return Ok(None);
        }
        if plugin.finish == Finish::Domains {
            let scores = self.host.score_domains(call, values)?;
            return Ok(scores.map(|scores| scores.into_iter().map(|score| to_points(plugin, score)).collect()));
        }
        let highest = values.iter().map(|&(value, _)| value).fold(0.0, f64::max);
        let points = |&(value, _): &(f64, usize)| {
            let score = if highest > 0.0 { (100.0 * value / highest).floor().clamp(0.0, 100.0) } else { 0.0 };
            to_points(plugin, if plugin.finish == Finish::Reverse { 100.0 - score } else { score })
        };
        Ok(Some(values.iter().map(points).collect()))
    }
}
