//! What signed plugins have already said, so that each is asked as rarely as its own signatures allow.

use rustc_hash::{FxHashMap, FxHashSet};

use super::lru::Lru;
use crate::arena::{Id, NodeId, PluginId, Sidecar};
use crate::host::{Answer, Call, Host, Plugin};

#[derive(Clone, Copy, Debug, Default)]
struct Known {
    admits: Option<bool>,
    score: Option<f64>,
}

/// Whom an answer is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Subject {
    /// One version of one node.
    Node(NodeId, u64),
    /// All nodes with this token from `sign_node`.
    Alike(u64),
}

/// One plugin's answers for one of its signatures.
#[derive(Debug, Default)]
struct Table {
    by_node: Vec<(u64, Known)>,
    by_kind: FxHashMap<u64, Known>,
}

impl Table {
    fn known(&mut self, subject: Subject) -> &mut Known {
        match subject {
            Subject::Alike(kind) => self.by_kind.entry(kind).or_default(),
            Subject::Node(node, version) => {
                if self.by_node.len() <= node.index() {
                    self.by_node.resize(node.index() + 1, Default::default());
                }
                let cell = &mut self.by_node[node.index()];
                if cell.0 != version {
                    *cell = (version, Known::default());
                }
                &mut cell.1
            }
        }
    }
}

/// Each node's token from `sign_node`, and the version that it was taken of.
type Kinds = Sidecar<NodeId, (u64, Option<u64>)>;

#[derive(Debug, Default)]
pub struct Answers {
    tables: Lru<(PluginId, u64), Table>,
    kinds: Sidecar<PluginId, Kinds>,
}

/// One table, open for questions.
pub struct Memo<'a> {
    call: Call<'a>,
    plugin: &'a Plugin,
    table: &'a mut Table,
    kinds: &'a mut Kinds,
}

impl Answers {
    pub fn open<'a>(&'a mut self, call: Call<'a>, plugin: &'a Plugin, token: u64, capacity: usize) -> Memo<'a> {
        let table = self.tables.entry((call.plugin, token), capacity);
        if table.by_kind.len() > 2 * call.state.nodes.slots() + 256 {
            table.by_kind.clear();
        }
        Memo { call, plugin, table, kinds: self.kinds.entry(call.plugin) }
    }

    pub fn forget(&mut self, plugin: PluginId) {
        self.tables.retain(|&(owner, _), _| owner != plugin);
        self.kinds.take(plugin);
    }

    /// Forget what was shared between nodes. Answers about one node go when its version moves.
    pub fn forget_shared(&mut self, plugin: PluginId) {
        self.tables.retain(|&(owner, _), table| {
            if owner == plugin {
                table.by_kind.clear();
            }
            true
        });
    }

    pub fn cells(&self) -> usize {
        self.tables.iter().map(|(_, table)| table.by_node.len() + table.by_kind.len()).sum()
    }
}

impl Memo<'_> {
    pub fn admits(&mut self, host: &mut dyn Host, node: NodeId) -> Answer<bool> {
        let subject = self.subject(host, node)?;
        let known = self.table.known(subject);
        if known.admits.is_none() {
            known.admits = Some(host.filter(self.call, node)?.is_none());
        }
        Ok(known.admits == Some(true))
    }

    pub fn scores(&mut self, host: &mut dyn Host, nodes: &[NodeId], scores: &mut Vec<f64>) -> Answer<()> {
        let (mut unknown, mut asked) = (Vec::new(), FxHashSet::default());
        for &node in nodes {
            let subject = self.subject(host, node)?;
            match self.table.known(subject).score {
                Some(score) => scores.push(score),
                None if matches!(subject, Subject::Node(..)) || asked.insert(subject) => unknown.push(node),
                None => (),
            }
        }
        if unknown.is_empty() {
            return Ok(());
        }
        for (&node, score) in unknown.iter().zip(host.score(self.call, &unknown)?) {
            let subject = self.subject(host, node)?;
            self.table.known(subject).score = Some(score);
        }
        scores.clear();
        for &node in nodes {
            let subject = self.subject(host, node)?;
            scores.extend(self.table.known(subject).score);
        }
        Ok(())
    }

    fn subject(&mut self, host: &mut dyn Host, node: NodeId) -> Answer<Subject> {
        let changes = self.call.state.nodes.changes();
        let version = if self.plugin.is_static { changes.stamp(node).spec } else { changes.stamp(node).content };
        if !self.plugin.hooks.sign_node {
            return Ok(Subject::Node(node, version));
        }
        let kind = self.kinds.entry(node);
        if kind.0 != version {
            *kind = (version, host.sign_node(self.call, node)?);
        }
        Ok(kind.1.map_or(Subject::Node(node, version), Subject::Alike))
    }
}
