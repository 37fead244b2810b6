//! Nodes, best first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::arena::{Id, NodeId};
use crate::nodes::{Nodes, TieBreak};

/// Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    cost: i64,
    order: u64,
    label: u32,
    pub node: NodeId,
}

impl Entry {
    pub fn new(nodes: &Nodes, node: NodeId, points: i64) -> Self {
        let TieBreak { order, label } = nodes.tie_break(node);
        Self { cost: -points, order, label, node }
    }

    pub fn points(&self) -> i64 {
        -self.cost
    }
}

const ABSENT: u32 = u32::MAX;

/// A binary heap in which any node can be found, moved or removed.
#[derive(Debug, Default)]
pub struct Heap {
    entries: Vec<Entry>,
    places: Vec<u32>,
}

impl Heap {
    pub fn rebuild(&mut self, slots: usize, entries: impl Iterator<Item = Entry>) {
        self.entries.clear();
        self.entries.extend(entries);
        self.places.clear();
        self.places.resize(slots, ABSENT);
        for (place, entry) in (0..).zip(&self.entries) {
            self.places[entry.node.index()] = place;
        }
        (0..self.entries.len() / 2).rev().for_each(|place| self.sink(place, self.entries[place]));
    }

    pub fn set(&mut self, entry: Entry) {
        if self.places.len() <= entry.node.index() {
            self.places.resize(entry.node.index() + 1, ABSENT);
        }
        let place = self.place(entry.node).unwrap_or_else(|| {
            self.entries.push(entry);
            self.entries.len() - 1
        });
        self.settle(place, entry);
    }

    pub fn remove(&mut self, node: NodeId) {
        let Some(place) = self.place(node) else { return };
        self.places[node.index()] = ABSENT;
        if let Some(last) = self.entries.pop().filter(|last| last.node != node) {
            self.settle(place, last);
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn by_slot(&self) -> impl Iterator<Item = &Entry> {
        self.places.iter().filter_map(|&place| self.entries.get(place as usize))
    }

    pub fn is_sound(&self) -> bool {
        let ordered = (1..self.entries.len()).all(|place| self.entries[(place - 1) / 2] < self.entries[place]);
        let findable = self.entries.iter().enumerate().all(|(place, entry)| self.place(entry.node) == Some(place));
        ordered && findable && self.by_slot().count() == self.entries.len()
    }

    fn place(&self, node: NodeId) -> Option<usize> {
        self.places.get(node.index()).filter(|&&place| place != ABSENT).map(|&place| place as usize)
    }

    fn settle(&mut self, mut place: usize, entry: Entry) {
        while place > 0 && entry < self.entries[(place - 1) / 2] {
            self.put(place, self.entries[(place - 1) / 2]);
            place = (place - 1) / 2;
        }
        self.sink(place, entry);
    }

    fn sink(&mut self, mut place: usize, entry: Entry) {
        while let Some(left) = self.entries.get(2 * place + 1) {
            let child = 2 * place + 1 + usize::from(self.entries.get(2 * place + 2).is_some_and(|right| right < left));
            if entry < self.entries[child] {
                break;
            }
            self.put(place, self.entries[child]);
            place = child;
        }
        self.put(place, entry);
    }

    fn put(&mut self, place: usize, entry: Entry) {
        self.entries[place] = entry;
        self.places[entry.node.index()] = place as u32;
    }
}

/// Walks entries from the best down. The first nearly always ends the walk, so it costs no allocation.
pub struct BestFirst<'a> {
    entries: &'a [Entry],
    is_heap: bool,
    last: Option<usize>,
    frontier: Option<BinaryHeap<Reverse<(Entry, usize)>>>,
}

impl<'a> BestFirst<'a> {
    pub fn of_heap(heap: &'a Heap) -> Self {
        Self { is_heap: true, ..Self::of_list(&heap.entries) }
    }

    pub fn of_list(entries: &'a [Entry]) -> Self {
        Self { entries, is_heap: false, last: None, frontier: None }
    }

    fn after(&mut self, last: usize) -> Option<usize> {
        let uncovered = match (self.is_heap, &self.frontier) {
            (true, _) => 2 * last + 1..self.entries.len().min(2 * last + 3),
            (false, None) => 0..self.entries.len(),
            (false, Some(_)) => 0..0,
        };
        let frontier = self.frontier.get_or_insert_default();
        frontier.extend(uncovered.filter(|&place| place != last).map(|place| Reverse((self.entries[place], place))));
        frontier.pop().map(|Reverse((_, place))| place)
    }
}

impl Iterator for BestFirst<'_> {
    type Item = NodeId;

    fn next(&mut self) -> Option<NodeId> {
        let place = match self.last {
            Some(last) => self.after(last)?,
            None if self.is_heap => 0,
            None => self.entries.iter().enumerate().min_by_key(|&(_, entry)| entry)?.0,
        };
        let node = self.entries.get(place)?.node;
        self.last = Some(place);
        Some(node)
    }
}
