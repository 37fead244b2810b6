//! Where the members of a group may go in one try.

use rustc_hash::FxHashMap;

use super::Scope;
use crate::prelude::*;

/// Each list of nodes is sorted by slot.
#[derive(Clone, Debug, Default)]
pub enum Confinement {
    #[default]
    Anywhere,
    Within(Vec<NodeId>),
    /// Each member in `index_of` keeps to that one of `scopes`, and any other may go anywhere.
    PerMember {
        scopes: Vec<Vec<NodeId>>,
        index_of: FxHashMap<AskId, usize>,
    },
}

impl Confinement {
    pub fn scope_of(&self, ask: AskId) -> Scope<'_> {
        match self {
            Self::Anywhere => None,
            Self::Within(nodes) => Some(nodes),
            Self::PerMember { scopes, index_of } => index_of.get(&ask).map(|&index| &scopes[index][..]),
        }
    }

    /// A value that is equal for members with the same scope.
    pub(super) fn index_of(&self, ask: AskId) -> Option<usize> {
        match self {
            Self::PerMember { index_of, .. } => index_of.get(&ask).copied(),
            _ => None,
        }
    }

    /// How many nodes the ask may go to at most.
    pub(super) fn width(&self, state: &State, ask: AskId) -> usize {
        self.scope_of(ask).map_or(state.nodes.slots(), <[_]>::len)
    }
}
