//! With a configured topology, work that asks nothing of it goes to the fullest racks, which keeps whole ones free.
//!
//! A *rack* here is a domain at the narrowest level above the nodes, whatever that level is called.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;

use super::evaluate::POINTS_PER_SCORE;
use super::{Attempt, Ranker};
use crate::nodes::Nodes;
use crate::prelude::*;
use crate::topology::{ROOT, Tree};

/// A rack's fullness scores from 0 to 100 with a weight of 2, so it outweighs one plugin that spreads.
const POINTS_WHEN_FULL: f64 = 200.0 * POINTS_PER_SCORE;

/// The nodes that are in no rack count as one that is full, so that they are used first.
const NO_RACK: usize = 0;

/// One resource in one domain.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    capacity: i128,
    room: i128,
    fullness: f64,
    /// The most room on any one node. It is kept for racks only.
    peak: i64,
}

#[derive(Clone, Debug, Default)]
struct Column {
    /// The version of the nodes' changes that it has seen.
    clock: u64,
    by_domain: Vec<Usage>,
}

/// How full each domain is. The racks are numbered first, in the order of their paths.
#[derive(Clone, Debug, Default)]
pub(super) struct Racks {
    tree_version: u64,
    nodes: Vec<Vec<NodeId>>,
    rack_of: Vec<usize>,
    parents: Vec<Option<usize>>,
    columns: FxHashMap<ResourceId, Column>,
    /// For the present attempt: each domain's fullness in whichever resource of the ask it has least of.
    fullness: Vec<f64>,
}

impl Racks {
    fn new(tree: &Tree, slots: usize, tree_version: u64) -> Self {
        let (racks, others) = tree.below(ROOT, tree.node_level() - 1).into_iter().partition(|&it| tree[it].is_real);
        let (mut domains, others): (Vec<_>, Vec<_>) = (racks, others);
        let mut nodes = vec![others.iter().flat_map(|&it| &tree[it].nodes).copied().collect::<Vec<_>>()];
        nodes[NO_RACK].sort_unstable();
        nodes.extend(domains.iter().map(|&it| tree[it].nodes.to_vec()));
        let mut rack_of = vec![NO_RACK; slots];
        for (rack, nodes) in nodes.iter().enumerate() {
            nodes.iter().for_each(|node| rack_of[node.index()] = rack);
        }
        let (mut parents, mut numbers) = (vec![None], FxHashMap::default());
        while let Some(&domain) = domains.get(parents.len() - 1) {
            let parent = Some(tree[domain].parent).filter(|&it| it != ROOT);
            parents.push(parent.map(|parent| {
                *numbers.entry(parent).or_insert_with(|| {
                    domains.push(parent);
                    domains.len()
                })
            }));
        }
        Self { tree_version, nodes, rack_of, parents, ..Self::default() }
    }

    fn refresh(&mut self, nodes: &Nodes, demand: &Demand) {
        self.fullness.clear();
        self.fullness.resize(self.parents.len(), 0.0);
        for (resource, _) in demand.needs.iter() {
            let column = self.columns.entry(resource).or_default();
            column.by_domain.resize(self.parents.len(), Usage::default());
            let changed = nodes.changes().since(column.clock);
            let mut changed: Vec<_> = changed.map(|node| self.rack_of[node.index()]).collect();
            changed.sort_unstable();
            changed.dedup();
            for rack in changed.into_iter().filter(|&rack| rack != NO_RACK) {
                let (before, mut now) = (column.by_domain[rack], Usage::default());
                for &node in &self.nodes[rack] {
                    let room = nodes.room().get(resource, node).max(0);
                    now.capacity += i128::from(nodes.capacity().get(resource, node));
                    (now.room, now.peak) = (now.room + i128::from(room), now.peak.max(room));
                }
                column.by_domain[rack].peak = now.peak;
                for domain in std::iter::successors(Some(rack), |&it| self.parents[it]) {
                    let usage = &mut column.by_domain[domain];
                    usage.capacity += now.capacity - before.capacity;
                    usage.room += now.room - before.room;
                    usage.fullness = (usage.capacity - usage.room) as f64 / usage.capacity.max(1) as f64;
                }
            }
            column.clock = nodes.changes().clock();
            for (most, usage) in self.fullness.iter_mut().zip(&column.by_domain) {
                *most = most.max(usage.fullness);
            }
        }
        self.fullness[NO_RACK] = 1.0;
    }

    /// The fuller first, then the one in fuller wider domains, then the one with less of the resource `by`.
    fn compare(&self, one: usize, other: usize, by: &[Usage]) -> Ordering {
        let mut pair = (Some(one), Some(other));
        while let (Some(one), Some(other)) = pair {
            if self.fullness[one] != self.fullness[other] {
                return self.fullness[other].total_cmp(&self.fullness[one]);
            }
            pair = (self.parents[one], self.parents[other]);
        }
        (by[one].capacity, one).cmp(&(by[other].capacity, other))
    }

    /// The first of the racks that might have a node with room.
    fn best(&self, demand: &Demand, by: &[Usage]) -> Option<usize> {
        let needs: Vec<_> = demand.needs.iter().map(|(it, amount)| (&self.columns[&it].by_domain, amount)).collect();
        let might_fit = |&rack: &usize| match rack {
            NO_RACK => !self.nodes[rack].is_empty(),
            _ => needs.iter().all(|(column, amount)| column[rack].peak >= *amount),
        };
        (0..self.nodes.len()).filter(might_fit).min_by(|&one, &other| self.compare(one, other, by))
    }
}

impl Ranker {
    /// The best node once the fullness of its rack is scored too. `None` also if no node is in a rack.
    pub fn best_packed(&mut self, state: &State, host: &mut dyn Host, attempt: &Attempt) -> Answer<Option<NodeId>> {
        let (demand, version) = (&attempt.signature.demand, state.topologies.version());
        let Some(tree) = state.topologies.configured().filter(|_| !demand.needs.is_empty()) else { return Ok(None) };
        if self.racks.tree_version != version || self.racks.rack_of.len() != state.nodes.slots() || self.full_scan {
            self.racks = Racks::new(tree, state.nodes.slots(), version);
        }
        if self.racks.nodes.len() <= 1 {
            return Ok(None);
        }
        let mut racks = std::mem::take(&mut self.racks);
        racks.refresh(&state.nodes, demand);
        let best = self.best_in_racks(state, host, attempt, &racks);
        self.racks = racks;
        best
    }

    fn best_in_racks(
        &mut self,
        state: &State,
        host: &mut dyn Host,
        attempt: &Attempt,
        racks: &Racks,
    ) -> Answer<Option<NodeId>> {
        let demand = &attempt.signature.demand;
        let first_by_name = demand.needs.iter().map(|(it, _)| it).min_by_key(|&it| state.names.name(it));
        let by = &racks.columns[&first_by_name.expect("the ask needs something")].by_domain;
        if !self.full_scan && attempt.cached.scorers.union(attempt.uncached.scorers).is_empty() {
            let Some(rack) = racks.best(demand, by) else { return Ok(None) };
            let listed = self.list(state, host, attempt, &racks.nodes[rack])?;
            if let Some(node) = listed.iter().map(|(node, _)| node).min_by_key(|&node| state.nodes.tie_break(node)) {
                return Ok(Some(node));
            }
        }
        let mut nodes = Vec::new();
        state.nodes.scan(attempt.signature.partition, demand).append_to(&mut nodes);
        let listed = self.list(state, host, attempt, &nodes)?;
        let scored = listed.iter().map(|(node, points)| {
            let rack = racks.rack_of[node.index()];
            (points + (racks.fullness[rack] * POINTS_WHEN_FULL) as i64, rack, node)
        });
        let best = scored.min_by(|one, other| {
            (other.0.cmp(&one.0))
                .then_with(|| if one.1 == other.1 { Ordering::Equal } else { racks.compare(one.1, other.1, by) })
                .then_with(|| state.nodes.tie_break(one.2).cmp(&state.nodes.tie_break(other.2)))
        });
        Ok(best.map(|(.., node)| node))
    }
}
