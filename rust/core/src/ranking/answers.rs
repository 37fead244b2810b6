//! The cached answers of signed plugins, so that each is asked as rarely as its own signatures allow.

use rustc_hash::{FxHashMap, FxHashSet};

use super::lru::Lru;
use crate::host::{Call, Plugin};
use crate::nodes::{Changes, NodeSet, gather};
use crate::prelude::*;

/// One plugin's answers for one of its signatures: by node slot, and by the nodes' tokens from `sign_node`.
#[derive(Clone, Debug, Default)]
struct Table {
    stamps: Vec<u64>,
    filtered: NodeSet,
    admitted: NodeSet,
    scored: NodeSet,
    scores: Vec<f64>,
    /// The lowest and the highest score ever given.
    range: Option<(f64, f64)>,
    /// For a static plugin, the last change to any node's spec that the answers reflect.
    seen: u64,
    admits_by_signature: FxHashMap<u64, bool>,
    scores_by_signature: FxHashMap<u64, f64>,
}

impl Table {
    fn forget_unless_at(&mut self, node: NodeId, stamp: u64) {
        if std::mem::replace(&mut self.stamps[node.index()], stamp) != stamp {
            self.filtered.set(node, false);
            self.scored.set(node, false);
        }
    }

    fn fit(&mut self, slots: usize) {
        if self.stamps.len() < slots {
            self.stamps.resize(slots, 0);
            self.scores.resize(slots, 0.0);
        }
    }

    fn forget_changed_specs(&mut self, changes: &Changes) {
        if self.seen < changes.spec_clock() {
            changes.since(self.seen).for_each(|node| self.forget_unless_at(node, changes.stamp(node).spec));
            self.seen = changes.clock();
        }
    }

    fn set_score(&mut self, node: NodeId, score: f64) {
        self.scores[node.index()] = score;
        self.scored.set(node, true);
        self.range = Some(self.range.map_or((score, score), |(low, high)| (low.min(score), high.max(score))));
    }

    fn shared(&self) -> usize {
        self.admits_by_signature.len().max(self.scores_by_signature.len())
    }

    fn forget_shared(&mut self) {
        self.admits_by_signature.clear();
        self.scores_by_signature.clear();
    }
}

/// Each node's token from `sign_node`, and the stamp that it was taken at.
type NodeSignatures = SecondaryMap<NodeId, (u64, Option<u64>)>;

#[derive(Clone, Debug, Default)]
pub struct AnswerCache {
    tables: Lru<(PluginId, u64), Table>,
    node_signatures: SecondaryMap<PluginId, NodeSignatures>,
}

/// One table, open for questions about some nodes.
pub struct Memo<'a> {
    call: Call<'a>,
    plugin: &'a Plugin,
    table: &'a mut Table,
    node_signatures: &'a mut NodeSignatures,
}

impl AnswerCache {
    pub fn open<'a>(
        &'a mut self,
        call: Call<'a>,
        plugin: &'a Plugin,
        token: u64,
        capacity: usize,
        nodes: &[NodeId],
    ) -> Memo<'a> {
        let (table, all) = (self.tables.entry((call.plugin, token), capacity), &call.state.nodes);
        let changes = all.changes();
        table.fit(all.slots());
        if plugin.is_static {
            table.forget_changed_specs(changes);
        } else {
            nodes.iter().for_each(|&node| table.forget_unless_at(node, changes.stamp(node).content));
        }
        if table.shared() > 2 * all.slots() + 256 {
            table.forget_shared();
        }
        Memo { call, plugin, table, node_signatures: self.node_signatures.entry(call.plugin) }
    }

    /// Take out of `nodes` those that a static plugin is known to refuse.
    pub fn drop_refused(&mut self, state: &State, plugin: PluginId, token: u64, nodes: &mut NodeSet) {
        if let Some(table) = self.tables.get_mut(&(plugin, token)) {
            table.fit(state.nodes.slots());
            table.forget_changed_specs(state.nodes.changes());
            nodes.remove_refused(&table.filtered, &table.admitted);
        }
    }

    pub fn forget(&mut self, plugin: PluginId) {
        self.tables.retain(|&(owner, _), _| owner != plugin);
        self.node_signatures.take(plugin);
    }

    /// Forget the answers that were shared between nodes. Those about one node are dropped when its stamp changes.
    pub fn forget_shared(&mut self, plugin: PluginId) {
        self.tables.retain(|&(owner, _), table| {
            if owner == plugin {
                table.forget_shared();
            }
            true
        });
    }

    pub fn cells(&self) -> usize {
        self.tables.iter().map(|(_, table)| table.stamps.len()).sum()
    }
}

impl Memo<'_> {
    /// Ask about those of `nodes` that have no answer yet. The result is valid for `nodes` only.
    pub fn admitted(&mut self, host: &mut dyn Host, nodes: impl Iterator<Item = NodeId>) -> Answer<&NodeSet> {
        for node in nodes {
            if !self.table.filtered.contains(node) {
                let admits = self.ask_filter(host, node)?;
                self.table.admitted.set(node, admits);
                self.table.filtered.set(node, true);
            }
        }
        Ok(&self.table.admitted)
    }

    pub fn keep_admitted(&mut self, host: &mut dyn Host, nodes: &mut NodeSet) -> Answer<()> {
        let unknown = nodes.without(&self.table.filtered);
        nodes.keep_only(self.admitted(host, unknown.iter())?);
        Ok(())
    }

    /// Append each node's score. `within` is a superset of `nodes`, which can be checked a word at a time.
    pub fn scores(
        &mut self,
        host: &mut dyn Host,
        nodes: &[NodeId],
        within: Option<&NodeSet>,
        scores: &mut Vec<f64>,
    ) -> Answer<()> {
        let scored = &self.table.scored;
        if !within.is_some_and(|within| within.is_within(scored)) && !nodes.iter().all(|&node| scored.contains(node)) {
            let unknown: Vec<_> = nodes.iter().copied().filter(|&node| !scored.contains(node)).collect();
            self.ask_scores(host, unknown)?;
        }
        match self.table.range {
            Some((low, high)) if low == high => scores.resize(nodes.len(), low),
            _ => gather(&self.table.scores, nodes, scores),
        }
        Ok(())
    }

    #[cold]
    fn ask_filter(&mut self, host: &mut dyn Host, node: NodeId) -> Answer<bool> {
        let node_signature = self.node_signature(host, node)?;
        if let Some(&admits) =
            node_signature.and_then(|node_signature| self.table.admits_by_signature.get(&node_signature))
        {
            return Ok(admits);
        }
        let admits = host.filter(self.call, node)?.is_none();
        self.table.admits_by_signature.extend(node_signature.map(|node_signature| (node_signature, admits)));
        Ok(admits)
    }

    /// One call for all nodes, in which one node stands for the others with the same `sign_node` token.
    fn ask_scores(&mut self, host: &mut dyn Host, nodes: Vec<NodeId>) -> Answer<()> {
        let (mut asked, mut alike, mut new_signatures) = (Vec::new(), Vec::new(), FxHashSet::default());
        for node in nodes {
            match self.node_signature(host, node)? {
                Some(node_signature)
                    if self.table.scores_by_signature.contains_key(&node_signature)
                        || !new_signatures.insert(node_signature) =>
                {
                    alike.push((node, node_signature))
                }
                _ => asked.push(node),
            }
        }
        let scores = if asked.is_empty() { Vec::new() } else { host.score(self.call, &asked)? };
        for (node, score) in asked.into_iter().zip(scores) {
            self.table.set_score(node, score);
            let node_signature = self.node_signature(host, node)?;
            self.table.scores_by_signature.extend(node_signature.map(|node_signature| (node_signature, score)));
        }
        alike.into_iter().for_each(|(node, node_signature)| {
            self.table.set_score(node, self.table.scores_by_signature[&node_signature])
        });
        Ok(())
    }

    fn node_signature(&mut self, host: &mut dyn Host, node: NodeId) -> Answer<Option<u64>> {
        if !self.plugin.hooks.sign_node {
            return Ok(None);
        }
        let (stamp, node_signature) = (self.table.stamps[node.index()], self.node_signatures.entry(node));
        if node_signature.0 != stamp {
            *node_signature = (stamp, host.sign_node(self.call, node)?);
        }
        Ok(node_signature.1)
    }
}
