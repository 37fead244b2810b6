//! A ranking's nodes, grouped so that a score that depends on other nodes is computed once per group.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::tournament::{Entry, Tournament};
use crate::arena::{Id, NodeId};

/// The bits of a node's raw value from each plugin whose score depends on the other nodes.
pub type GroupKey = SmallVec<[u64; 4]>;

/// Nodes that those plugins cannot tell apart.
#[derive(Clone, Debug)]
pub struct NodeGroup {
    pub key: GroupKey,
    pub nodes: Tournament,
}

impl NodeGroup {
    pub fn size(&self) -> usize {
        self.nodes.entries().len()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    group: u32,
    index: u32,
}

const ABSENT: Place = Place { group: u32::MAX, index: 0 };

/// Any node can be found, moved or removed. Call `settle` after the last change.
#[derive(Clone, Debug, Default)]
pub struct NodeGroups {
    groups: Vec<NodeGroup>,
    group_ids: FxHashMap<GroupKey, u32>,
    places: Vec<Place>,
    /// The group that a node last joined, which the next one most likely joins too.
    latest: u32,
}

impl NodeGroups {
    /// Make places for this many node slots.
    pub fn reach(&mut self, slots: usize) {
        if self.places.len() < slots {
            self.places.resize(slots, ABSENT);
        }
    }

    /// Prefetch these nodes' entries. A ranking has mostly left the processor's cache since its last use, and in so
    /// short a loop the cache misses overlap.
    pub fn warm(&self, nodes: &[NodeId]) {
        let entries = nodes.iter().filter_map(|node| self.at(*self.places.get(node.index())?));
        std::hint::black_box(entries.fold(0, |mixed, entry| mixed ^ entry.points()));
    }

    #[inline]
    pub fn set(&mut self, entry: Entry, key: &[u64]) {
        let Place { group, index } = self.places[entry.node.index()];
        if self.has_key(group, key) {
            return self.groups[group as usize].nodes.set(index as usize, entry);
        }
        self.remove(entry.node);
        if !self.has_key(self.latest, key) {
            self.latest = self.group_id(key);
        }
        let group = &mut self.groups[self.latest as usize];
        self.places[entry.node.index()] = Place { group: self.latest, index: group.size() as u32 };
        group.nodes.push(entry);
    }

    #[inline]
    pub fn remove(&mut self, node: NodeId) {
        let place = self.places[node.index()];
        if let Some(NodeGroup { nodes, .. }) = self.groups.get_mut(place.group as usize) {
            self.places[node.index()] = ABSENT;
            nodes.swap_remove(place.index as usize);
            nodes.entries().get(place.index as usize).into_iter().for_each(|it| self.places[it.node.index()] = place);
        }
    }

    pub fn settle(&mut self) {
        self.groups.iter_mut().filter(|group| !group.nodes.is_settled()).for_each(|group| group.nodes.settle());
    }

    pub fn all(&self) -> &[NodeGroup] {
        &self.groups
    }

    pub fn by_slot(&self) -> impl Iterator<Item = &Entry> {
        self.places.iter().filter_map(|&place| self.at(place))
    }

    /// Empty groups are dropped only when the ranking is rebuilt.
    pub fn is_mostly_empty(&self) -> bool {
        self.groups.len() > 64 && 2 * self.groups.iter().filter(|it| it.size() == 0).count() > self.groups.len()
    }

    pub fn is_sound(&self) -> bool {
        let is_sound = |(group, NodeGroup { nodes, .. }): (u32, &NodeGroup)| {
            let is_listed = |(index, entry): (u32, &Entry)| self.places[entry.node.index()] == Place { group, index };
            nodes.is_sound() && (0..).zip(nodes.entries()).all(is_listed)
        };
        let listed: usize = self.groups.iter().map(NodeGroup::size).sum();
        (0..).zip(&self.groups).all(is_sound) && self.places.iter().filter(|&&it| it != ABSENT).count() == listed
    }

    fn at(&self, place: Place) -> Option<&Entry> {
        self.groups.get(place.group as usize)?.nodes.entries().get(place.index as usize)
    }

    #[inline]
    fn has_key(&self, group: u32, key: &[u64]) -> bool {
        self.groups.get(group as usize).is_some_and(|group| group.key.iter().zip(key).all(|(a, b)| a == b))
    }

    fn group_id(&mut self, key: &[u64]) -> u32 {
        if let Some(&known) = self.group_ids.get(key) {
            return known;
        }
        self.group_ids.insert(key.into(), self.groups.len() as u32);
        self.groups.push(NodeGroup { key: key.into(), nodes: Tournament::default() });
        self.groups.len() as u32 - 1
    }
}
