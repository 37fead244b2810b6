//! The domains that a list of node attributes makes, kept up to date as nodes come, move and go.

use std::ops::Index;

use slab::Slab;
use smallvec::SmallVec;

use crate::Name;
use crate::arena::{NodeId, SecondaryMap};

pub(crate) type DomainId = usize;

/// The whole cluster, at level 0.
pub(crate) const ROOT: DomainId = 0;

#[derive(Clone, Debug, Default)]
pub struct Domain {
    /// False where the nodes lack this level's attribute. Such a domain satisfies no constraint, and is named after the
    /// next value on their path, so that nodes which have nothing in common do not count as neighbours.
    pub is_real: bool,
    name: Name,
    pub level: usize,
    pub parent: DomainId,
    /// By name.
    pub children: Vec<DomainId>,
    /// By slot.
    pub nodes: SmallVec<[NodeId; 4]>,
}

/// Level 0 is the root, each attribute has a level after it, and the last level has a domain for each node.
#[derive(Clone, Debug)]
pub struct Tree {
    levels: Vec<Name>,
    domains: Slab<Domain>,
    leaves: SecondaryMap<NodeId, Option<DomainId>>,
}

impl Index<DomainId> for Tree {
    type Output = Domain;

    fn index(&self, domain: DomainId) -> &Domain {
        &self.domains[domain]
    }
}

impl Tree {
    pub(super) fn new(levels: Vec<Name>) -> Self {
        let mut domains = Slab::new();
        domains.insert(Domain { is_real: true, ..Domain::default() });
        Self { levels, domains, leaves: SecondaryMap::default() }
    }

    /// The attributes, widest first.
    pub fn levels(&self) -> &[Name] {
        &self.levels
    }

    pub(crate) fn node_level(&self) -> usize {
        self.levels.len() + 1
    }

    /// More than the highest id of a domain.
    pub(crate) fn slots(&self) -> usize {
        self.domains.capacity()
    }

    /// The domain of one node.
    pub(crate) fn leaf(&self, node: NodeId) -> Option<DomainId> {
        *self.leaves.get(node)?
    }

    /// The domain and all that hold it, narrowest first.
    pub(crate) fn ancestors(&self, domain: DomainId) -> impl Iterator<Item = DomainId> + '_ {
        std::iter::successors(Some(domain), |&it| (it != ROOT).then(|| self[it].parent))
    }

    /// The domain at `level` that holds this one, or itself if it is no narrower.
    pub(crate) fn ancestor(&self, domain: DomainId, level: usize) -> DomainId {
        self.ancestors(domain).find(|&it| self[it].level <= level).unwrap_or(ROOT)
    }

    pub(crate) fn holds(&self, outer: DomainId, inner: DomainId) -> bool {
        self.ancestor(inner, self[outer].level) == outer
    }

    /// The domains at `level` within `top`, in the order of their paths.
    pub(crate) fn below(&self, top: DomainId, level: usize) -> Vec<DomainId> {
        let children = |domains: Vec<DomainId>, _| domains.iter().flat_map(|&it| &self[it].children).copied().collect();
        (self[top].level..level).fold(vec![top], children)
    }

    pub(super) fn has_path(&self, node: NodeId, path: &[Option<Name>]) -> bool {
        let value = |domain: DomainId| self[domain].is_real.then(|| &self[domain].name);
        self.leaf(node).is_some_and(|leaf| {
            self.ancestors(leaf).skip(1).zip(path.iter().rev()).all(|(domain, given)| value(domain) == given.as_ref())
        })
    }

    pub(super) fn insert(&mut self, node: NodeId, node_name: &Name, path: &[Option<Name>]) {
        self.remove(node);
        let mut domain = ROOT;
        for level in 1..=self.node_level() {
            let is_real = path.get(level - 1).is_none_or(Option::is_some);
            let name = path[level - 1..].iter().flatten().next().unwrap_or(node_name);
            let by_name = |&child: &DomainId| (&self[child].name, self[child].is_real).cmp(&(name, is_real));
            domain = match self[domain].children.binary_search_by(by_name) {
                Ok(place) => self[domain].children[place],
                Err(place) => {
                    let child = Domain { is_real, name: name.clone(), level, parent: domain, ..Domain::default() };
                    let child = self.domains.insert(child);
                    self.domains[domain].children.insert(place, child);
                    child
                }
            };
        }
        *self.leaves.entry(node) = Some(domain);
        for domain in self.ancestors(domain).collect::<SmallVec<[_; 8]>>() {
            let nodes = &mut self.domains[domain].nodes;
            nodes.insert(nodes.partition_point(|&it| it < node), node);
        }
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        let Some(leaf) = self.leaves.take(node) else { return };
        for domain in self.ancestors(leaf).collect::<SmallVec<[_; 8]>>() {
            let nodes = &mut self.domains[domain].nodes;
            nodes.remove(nodes.partition_point(|&it| it < node));
            if nodes.is_empty() && domain != ROOT {
                let parent = self.domains.remove(domain).parent;
                self.domains[parent].children.retain(|&child| child != domain);
            }
        }
    }
}
