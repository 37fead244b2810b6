//! A maximum matching of members to places. For members of one size whose filters are static, it is the layout.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::counts::Places;
use crate::prelude::*;

/// A kind, and the index of one of its places.
type Edge = (usize, usize);

struct Shared {
    /// How many more members the node takes, of any kind.
    spare: i64,
    /// The places on it that have been used.
    users: Vec<Edge>,
}

pub(super) struct Matching<'a> {
    places: &'a [Places],
    /// How many members each of `places` has been given.
    used: Vec<Vec<i64>>,
    nodes: FxHashMap<NodeId, Shared>,
    /// For each kind, how many of its first places are known to take no more without a move.
    full: Vec<usize>,
    /// How many places have been looked at.
    pub work: usize,
}

impl<'a> Matching<'a> {
    /// `capacity` is how many members of these kinds a node takes in all.
    pub fn new(places: &'a [Places], kinds: &[usize], capacity: impl Fn(NodeId) -> i64) -> Self {
        let mut nodes = FxHashMap::default();
        for &(node, _) in kinds.iter().flat_map(|&kind| &places[kind]) {
            nodes.entry(node).or_insert_with(|| Shared { spare: capacity(node), users: Vec::new() });
        }
        let used = places.iter().map(|places| vec![0; places.len()]).collect();
        Self { places, used, work: nodes.len(), nodes, full: vec![0; places.len()] }
    }

    /// Find a place for one more member of this kind, by moving others if need be. Returns whether there is one.
    pub fn add(&mut self, kind: usize) -> bool {
        // For each kind that could move: the place that it would give up, and the place that would be used instead.
        let (mut moves, mut queue) = (FxHashMap::<usize, (Edge, Edge)>::default(), VecDeque::from([kind]));
        while let Some(mover) = queue.pop_front() {
            if let Some(mut taken) = self.free_place(mover) {
                self.count(taken, 1);
                while let Some(&(given_up, next)) = moves.get(&taken.0) {
                    self.count(given_up, -1);
                    self.count(next, 1);
                    taken = next;
                }
                return true;
            }
            self.work += self.places[mover].len();
            for (index, &(node, most)) in self.places[mover].iter().enumerate() {
                let users = self.nodes[&node].users.iter().filter(|_| self.used[mover][index] < most);
                for &(other, place) in users.filter(|&&(other, place)| self.used[other][place] > 0) {
                    if other != kind && !moves.contains_key(&other) {
                        moves.insert(other, ((other, place), (mover, index)));
                        queue.push_back(other);
                    }
                }
            }
        }
        false
    }

    /// The places that a kind has been given.
    pub fn places_of(&self, kind: usize) -> Places {
        let given = self.places[kind].iter().zip(&self.used[kind]).map(|(&(node, _), &used)| (node, used));
        given.filter(|&(_, used)| used > 0).collect()
    }

    /// A node never gains room, and a kind gives a place up only on a full node, so each is passed over only once.
    fn free_place(&mut self, kind: usize) -> Option<Edge> {
        while let Some(&(node, most)) = self.places[kind].get(self.full[kind]) {
            if self.used[kind][self.full[kind]] < most && self.nodes[&node].spare > 0 {
                return Some((kind, self.full[kind]));
            }
            self.full[kind] += 1;
        }
        None
    }

    fn count(&mut self, (kind, index): Edge, times: i64) {
        let node = self.nodes.get_mut(&self.places[kind][index].0).expect("each place's node is listed");
        node.spare -= times;
        self.used[kind][index] += times;
        if !node.users.contains(&(kind, index)) {
            node.users.push((kind, index));
        }
    }
}
