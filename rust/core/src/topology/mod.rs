//! The trees that node attributes make, what a gang asks of one, and the best way to spread members over it.

mod optimum;
mod ranks;
mod spec;
mod subgroups;
mod tree;

use std::sync::Arc;

pub(crate) use optimum::Capacities;
pub(crate) use ranks::Ranks;
pub use spec::{Closeness, MAX_LEVELS, SliceSpec, SubgroupSpec, TopologySpec};
pub(crate) use spec::{Levels, Shape, Slicing};
pub(crate) use subgroups::kind_of_subgroup;
pub use tree::Tree;
pub(crate) use tree::{DomainId, ROOT};

use crate::Name;
use crate::arena::NodeId;

/// Which layout a gang takes, of those within one domain of the narrowest level that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layouts {
    /// The one with the fewest domains, and then the tightest.
    #[default]
    Fewest,
    /// Volcano's: the one in the fullest domain.
    Fullest,
}

/// One tree for each list of levels that the configuration or a gang has named.
///
/// Attributes belong to the host, which reports each node's path in each tree.
#[derive(Clone, Debug, Default)]
pub struct Topologies {
    trees: Vec<Arc<Tree>>,
    /// The trees from this index on have not been given their nodes.
    first_unfilled: usize,
    configured: Option<usize>,
    pub(crate) layouts: Layouts,
    /// Differs after any change.
    version: u64,
}

impl Topologies {
    pub fn trees(&self) -> &[Arc<Tree>] {
        &self.trees
    }

    /// The tree of the configuration's `topology`.
    pub fn configured(&self) -> Option<&Arc<Tree>> {
        self.configured.map(|index| &self.trees[index])
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn configure(&mut self, levels: &[Name], layouts: Layouts) {
        self.version += 1;
        self.layouts = layouts;
        self.configured = (!levels.is_empty()).then(|| self.track(spec::attributes(levels).cloned().collect()));
    }

    /// The index of the tree with these levels, which is made if need be.
    fn track(&mut self, levels: Vec<Name>) -> usize {
        self.trees.iter().position(|tree| tree.levels() == levels).unwrap_or_else(|| {
            self.trees.push(Arc::new(Tree::new(levels)));
            self.trees.len() - 1
        })
    }

    pub(crate) fn take_unfilled(&mut self) -> std::ops::Range<usize> {
        std::mem::replace(&mut self.first_unfilled, self.trees.len())..self.trees.len()
    }

    /// Returns whether the node is new to the tree, or has moved in it.
    pub(crate) fn set_path(&mut self, tree: usize, node: NodeId, name: &Name, path: &[Option<Name>]) -> bool {
        let has_moved = !self.trees[tree].has_path(node, path);
        if has_moved {
            self.version += 1;
            Arc::make_mut(&mut self.trees[tree]).insert(node, name, path);
        }
        has_moved
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        self.version += 1;
        self.trees.iter_mut().for_each(|tree| Arc::make_mut(tree).remove(node));
    }
}
