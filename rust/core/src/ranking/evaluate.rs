//! Filters and scores over a list of nodes, one plugin at a time. Rankings and scans both come through here.

use super::answers::Answers;
use super::plan::{Lack, Phase, Plan};
use crate::arena::NodeId;
use crate::host::{Answer, Call, Host, Mark, Plugin};
use crate::state::State;

/// Scores are summed as integers, so that the total does not depend on the order of the terms.
pub const POINTS_PER_SCORE: f64 = 1e9;

#[derive(Debug, Default)]
pub struct Candidates {
    pub nodes: Vec<NodeId>,
    pub points: Vec<i64>,
    /// The nodes that a filter took out, unless only a change to the node itself could bring them back.
    pub refused: Vec<(NodeId, Lack)>,
    scores: Vec<f64>,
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

    fn retain(&mut self, lack: Lack, mut admits: impl FnMut(NodeId) -> Answer<bool>) -> Answer<()> {
        let mut kept = 0;
        for place in 0..self.nodes.len() {
            let node = self.nodes[place];
            if admits(node)? {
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
        for stage in phase.filters {
            self.filter(stage, candidates)?;
        }
        for stage in phase.scorers {
            self.score(stage, candidates)?;
        }
        Ok(())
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
                candidates.retain(lack, |node| memo.admits(self.host, node))
            }
            _ => candidates.retain(lack, |node| Ok(self.host.filter(call, node)?.is_none())),
        }
    }

    /// Add one plugin's points. Returns whether it took part.
    pub fn score(&mut self, stage: usize, candidates: &mut Candidates) -> Answer<bool> {
        let (call, plugin, mark) = self.stage(stage);
        let Candidates { nodes, points, scores, .. } = candidates;
        if nodes.is_empty() || (plugin.hooks.pre_score_sees_nodes && !self.host.pre_score(call, nodes)?) {
            return Ok(false);
        }
        scores.clear();
        let (all, demand) = (&self.state.nodes, &*self.plan.signature.demand);
        match (plugin.kernel.as_ref().filter(|_| !plugin.hooks.score), mark) {
            (Some(kernel), _) if self.plain => {
                scores.extend(nodes.iter().map(|&node| kernel.score(demand, &all[node].ledger) as f64));
            }
            (Some(kernel), _) => scores.extend(nodes.iter().map(|&node| kernel.score(demand, &(all, node)) as f64)),
            (None, Mark::Token(token)) => {
                self.answers.open(call, plugin, token, self.max_tables).scores(self.host, nodes, scores)?;
            }
            (None, _) => *scores = self.host.score(call, nodes)?,
        }
        if plugin.hooks.normalize {
            self.host.normalize(call, nodes, scores)?;
        }
        let scale = plugin.weight * POINTS_PER_SCORE;
        points.iter_mut().zip(scores).for_each(|(points, score)| *points += (*score * scale + 0.5) as i64);
        Ok(true)
    }
}
