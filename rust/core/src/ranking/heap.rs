//! Nodes, best first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use multiversion::multiversion;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::evaluate::Candidates;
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

    /// `self < other` without a branch, which ties would keep mispredicting.
    fn beats(&self, other: &Self) -> bool {
        let leading = |entry: &Self| i128::from(entry.cost) << 64 | i128::from(entry.order);
        leading(self) < leading(other) + i128::from(self.label < other.label)
    }

    fn plus(self, points: i64) -> Self {
        Self { cost: self.cost - points, ..self }
    }
}

/// The bits of a node's raw value from each plugin whose score depends on the other nodes.
pub type GroupKey = SmallVec<[u64; 4]>;

/// Nodes that those plugins cannot tell apart, as a heap.
#[derive(Debug)]
pub struct Group {
    pub key: GroupKey,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    group: u32,
    index: u32,
}

/// Four children share two cache lines, and halve the levels that an entry moves through.
const ARITY: usize = 4;
const ABSENT: Place = Place { group: u32::MAX, index: 0 };

/// One heap per group, in which any node can be found, moved or removed.
#[derive(Debug, Default)]
pub struct Heaps {
    groups: Vec<Group>,
    group_ids: FxHashMap<GroupKey, u32>,
    places: Vec<Place>,
}

impl Heaps {
    pub fn rebuild<'a>(&mut self, slots: usize, entries: impl Iterator<Item = (Entry, &'a [u64])>) {
        *self = Self { places: vec![ABSENT; slots], ..Self::default() };
        let mut last = ABSENT.group;
        for (entry, key) in entries {
            last = self.group_id(key, last);
            self.push(last, entry);
        }
        for group in 0..self.groups.len() as u32 {
            let mut heap = self.heap(group);
            (0..heap.entries.len().div_ceil(ARITY)).rev().for_each(|index| heap.sink(index, heap.entries[index]));
        }
    }

    pub fn set(&mut self, entry: Entry, key: &[u64]) {
        if self.places.len() <= entry.node.index() {
            self.places.resize(entry.node.index() + 1, ABSENT);
        }
        let old = self.places[entry.node.index()].group;
        let group = self.group_id(key, old);
        if group != old {
            self.remove(entry.node);
            self.push(group, entry);
        }
        let index = self.places[entry.node.index()].index;
        self.heap(group).settle(index as usize, entry);
    }

    pub fn remove(&mut self, node: NodeId) {
        let Some(&Place { group, index }) = self.places.get(node.index()).filter(|&&it| it != ABSENT) else { return };
        self.places[node.index()] = ABSENT;
        if let Some(last) = self.groups[group as usize].entries.pop().filter(|last| last.node != node) {
            self.heap(group).settle(index as usize, last);
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn by_slot(&self) -> impl Iterator<Item = &Entry> {
        self.places.iter().filter_map(|it| self.groups.get(it.group as usize)?.entries.get(it.index as usize))
    }

    /// Groups that have emptied are only dropped by a rebuild.
    pub fn is_mostly_empty_groups(&self) -> bool {
        self.groups.len() > 64 && 2 * self.groups.iter().filter(|it| it.entries.is_empty()).count() > self.groups.len()
    }

    pub fn is_sound(&self) -> bool {
        let is_sound = |(group, Group { entries, .. }): (u32, &Group)| {
            (1..entries.len()).all(|index| entries[(index - 1) / ARITY] < entries[index])
                && (0..).zip(entries).all(|(index, entry)| self.places[entry.node.index()] == Place { group, index })
        };
        let listed: usize = self.groups.iter().map(|group| group.entries.len()).sum();
        (0..).zip(&self.groups).all(is_sound) && self.places.iter().filter(|&&it| it != ABSENT).count() == listed
    }

    /// A node nearly always stays in the `likely` group, which spares the look-up.
    fn group_id(&mut self, key: &[u64], likely: u32) -> u32 {
        if self.groups.get(likely as usize).is_some_and(|group| group.key.iter().eq(key)) {
            return likely;
        }
        *self.group_ids.entry(key.into()).or_insert_with(|| {
            self.groups.push(Group { key: key.into(), entries: Vec::new() });
            self.groups.len() as u32 - 1
        })
    }

    fn push(&mut self, group: u32, entry: Entry) {
        let entries = &mut self.groups[group as usize].entries;
        self.places[entry.node.index()] = Place { group, index: entries.len() as u32 };
        entries.push(entry);
    }

    fn heap(&mut self, group: u32) -> Heap<'_> {
        Heap { group, entries: &mut self.groups[group as usize].entries, places: &mut self.places }
    }
}

struct Heap<'a> {
    group: u32,
    entries: &'a mut [Entry],
    places: &'a mut [Place],
}

impl Heap<'_> {
    fn settle(&mut self, mut index: usize, entry: Entry) {
        while index > 0 && entry.beats(&self.entries[(index - 1) / ARITY]) {
            self.put(index, self.entries[(index - 1) / ARITY]);
            index = (index - 1) / ARITY;
        }
        self.sink(index, entry);
    }

    fn sink(&mut self, mut index: usize, entry: Entry) {
        while let Some(children) = self.entries.get(ARITY * index + 1..).filter(|children| !children.is_empty()) {
            let better = |a: usize, b: usize| std::hint::select_unpredictable(children[b].beats(&children[a]), b, a);
            let best = if children.len() >= ARITY {
                better(better(0, 1), better(2, 3))
            } else {
                (1..children.len()).fold(0, better)
            };
            let child = ARITY * index + 1 + best;
            if entry.beats(&self.entries[child]) {
                break;
            }
            self.put(index, self.entries[child]);
            index = child;
        }
        self.put(index, entry);
    }

    fn put(&mut self, index: usize, entry: Entry) {
        self.entries[index] = entry;
        self.places[entry.node.index()] = Place { group: self.group, index: index as u32 };
    }
}

/// An entry with its group's points, its group, and its index there.
type Found = (Entry, usize, usize);

/// Walks nodes from the best down. The first nearly always ends the walk, so it costs no allocation.
#[derive(Default)]
pub struct BestFirst<'a> {
    list: Option<(&'a Nodes, &'a Candidates)>,
    groups: &'a [Group],
    /// The points that each group adds, or `None` if it is refused.
    bonuses: &'a [Option<i64>],
    last: Option<Found>,
    frontier: Option<BinaryHeap<Reverse<Found>>>,
}

impl<'a> BestFirst<'a> {
    pub fn of_heaps(heaps: &'a Heaps, bonuses: &'a [Option<i64>]) -> Self {
        Self { groups: &heaps.groups, bonuses, ..Self::default() }
    }

    pub fn of_list(nodes: &'a Nodes, candidates: &'a Candidates) -> Self {
        Self { list: Some((nodes, candidates)), ..Self::default() }
    }

    fn at(&self, group: usize, index: usize) -> Option<Found> {
        Some((self.groups.get(group)?.entries.get(index)?.plus(self.bonuses[group]?), group, index))
    }

    /// The entries that nothing is known to beat.
    fn roots(&self) -> impl Iterator<Item = Found> {
        let tops = (0..self.groups.len()).filter_map(|group| self.at(group, 0));
        let listed = self
            .list
            .into_iter()
            .flat_map(|(nodes, list)| list.iter().map(|(node, it)| (Entry::new(nodes, node, it), 0, 0)));
        tops.chain(listed)
    }

    fn after(&mut self, last @ (_, group, index): Found) -> Option<Found> {
        let mut frontier =
            self.frontier.take().unwrap_or_else(|| self.roots().filter(|&it| it != last).map(Reverse).collect());
        frontier.extend((1..=ARITY).filter_map(|child| self.at(group, ARITY * index + child)).map(Reverse));
        self.frontier.insert(frontier).pop().map(|Reverse(found)| found)
    }
}

fn best_of(nodes: &Nodes, candidates: &Candidates) -> Option<Entry> {
    #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn highest(points: &[i64]) -> i64 {
        points.iter().fold(0, |highest, &points| highest.max(points))
    }
    let highest = highest(&candidates.points);
    let tied =
        candidates.iter().filter(|&(_, points)| points == highest).map(|(node, _)| (nodes.tie_break(node), node));
    tied.min().map(|(_, node)| Entry::new(nodes, node, highest))
}

impl Iterator for BestFirst<'_> {
    type Item = NodeId;

    fn next(&mut self) -> Option<NodeId> {
        let found = match self.last {
            Some(last) => self.after(last)?,
            None => match self.list {
                Some((nodes, candidates)) => (best_of(nodes, candidates)?, 0, 0),
                None => (0..self.groups.len()).filter_map(|group| self.at(group, 0)).min()?,
            },
        };
        self.last = Some(found);
        Some(found.0.node)
    }
}
