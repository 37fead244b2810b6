//! The nodes' amounts by resource rather than by node, so that a scan uses vector instructions.

use multiversion::multiversion;

use crate::arena::{Id, NodeId};
use crate::resources::ResourceId;

const WORD: usize = u64::BITS as usize;

/// A set of node slots.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(Vec<u64>);

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.set(node, true));
        set
    }
}

/// A constructor of the set of slots whose value passes a test. The column is padded to whole words.
macro_rules! selection {
    ($name:ident($value:ident: $type:ty, $($bound:ident),*) $test:expr) => {
        pub fn $name(by_slot: &[$type], $($bound: $type),*) -> Self {
            #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
            fn fill(words: &mut [u64], chunks: &[[$type; WORD]], $($bound: $type),*) {
                for (word, chunk) in words.iter_mut().zip(chunks) {
                    *word = chunk.iter().enumerate().fold(0, |mask, (bit, &$value)| mask | u64::from($test) << bit);
                }
            }
            let mut words = vec![0; by_slot.len() / WORD];
            fill(&mut words, by_slot.as_chunks().0, $($bound),*);
            Self(words)
        }
    };
}

impl NodeSet {
    selection!(where_equal(value: u32, wanted) value == wanted);
    selection!(where_points(value: i64, wanted) value == wanted);
    selection!(where_within(value: i32, low, high) (low <= value) & (value <= high));

    #[inline]
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.get(node.index() / WORD).is_some_and(|word| word >> (node.index() % WORD) & 1 == 1)
    }

    #[inline]
    pub fn set(&mut self, node: NodeId, member: bool) {
        let (word, bit) = (node.index() / WORD, node.index() % WORD);
        if self.0.len() <= word {
            self.0.resize(word + 1, 0);
        }
        self.0[word] = self.0[word] & !(1 << bit) | u64::from(member) << bit;
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.words_beside(other).all(|(word, other)| word & !other == 0)
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(self.words_beside(other).map(|(word, other)| word & !other).collect())
    }

    /// Remove the nodes that are in `asked` but not in `admitted`.
    pub fn remove_refused(&mut self, asked: &Self, admitted: &Self) {
        self.0
            .iter_mut()
            .zip(asked.words_beside(admitted))
            .for_each(|(word, (asked, admitted))| *word &= admitted | !asked);
    }

    pub fn keep_only(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
    }

    /// Whether each of the first `width` slots is a member. `width` is a whole number of words.
    pub fn expand(&self, width: usize, by_slot: &mut Vec<bool>) {
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        fn fill(words: &[u64], chunks: &mut [[bool; WORD]]) {
            for (&word, chunk) in words.iter().zip(chunks) {
                chunk.iter_mut().enumerate().for_each(|(bit, member)| *member = word >> bit & 1 == 1);
            }
        }
        by_slot.clear();
        by_slot.resize(width, false);
        fill(&self.0, by_slot.as_chunks_mut().0);
    }

    /// Add `amount` to each member's value. The column is padded to whole words.
    pub fn add_to_members(&self, amount: f64, by_slot: &mut [f64]) {
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        fn add(words: &[u64], amount: f64, chunks: &mut [[f64; WORD]]) {
            for (&word, chunk) in words.iter().zip(chunks).filter(|&(&word, _)| word != 0) {
                chunk
                    .iter_mut()
                    .enumerate()
                    .for_each(|(bit, it)| *it += if word >> bit & 1 == 1 { amount } else { 0.0 });
            }
        }
        add(&self.0, amount, by_slot.as_chunks_mut().0);
    }

    fn words_beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u64, u64)> + 'a {
        self.0.iter().copied().zip(other.0.iter().copied().chain(std::iter::repeat(0)))
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn append_to(&self, nodes: &mut Vec<NodeId>) {
        nodes.reserve(self.count());
        for (place, mut word) in self.0.iter().copied().enumerate() {
            let take_lowest = |_| {
                let bit = word.trailing_zeros() as usize;
                word &= word - 1;
                NodeId::new(place * WORD + bit)
            };
            nodes.extend((0..self.0[place].count_ones()).map(take_lowest));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.0.iter().enumerate().flat_map(|(place, &word)| {
            let without_lowest = |&rest: &u64| Some(rest & (rest - 1)).filter(|&rest| rest != 0);
            std::iter::successors(Some(word).filter(|&word| word != 0), without_lowest)
                .map(move |rest| NodeId::new(place * WORD + rest.trailing_zeros() as usize))
        })
    }
}

/// One amount per resource and node slot. What was never set is zero.
#[derive(Clone, Debug, Default)]
pub struct Columns(Vec<Column>);

#[derive(Clone, Debug, Default)]
struct Column {
    amounts: Vec<i64>,
    peak: i64,
}

impl Columns {
    #[inline]
    pub fn get(&self, resource: ResourceId, node: NodeId) -> i64 {
        self.column(resource).get(node.index()).copied().unwrap_or(0)
    }

    /// The largest amount of a resource that any node has ever had.
    pub fn peak(&self, resource: ResourceId) -> i64 {
        self.0.get(resource.index()).map_or(0, |column| column.peak)
    }

    #[inline]
    pub(crate) fn set(&mut self, resource: ResourceId, node: NodeId, amount: i64) {
        if self.column(resource).len() <= node.index() {
            self.grow(resource, node);
        }
        let column = &mut self.0[resource.index()];
        (column.amounts[node.index()], column.peak) = (amount, column.peak.max(amount));
    }

    #[cold]
    fn grow(&mut self, resource: ResourceId, node: NodeId) {
        self.0.resize(self.0.len().max(resource.index() + 1), Column::default());
        self.0[resource.index()].amounts.resize((node.index() + 1).next_multiple_of(WORD), 0);
    }

    /// Keep the nodes that have at least `amount`, which is positive.
    pub fn narrow(&self, nodes: &mut NodeSet, resource: ResourceId, amount: i64) {
        let (chunks, _) = self.column(resource).as_chunks();
        nodes.0.truncate(chunks.len());
        keep_at_least(&mut nodes.0, chunks, amount);
    }

    /// The column may be shorter than the number of slots.
    #[inline]
    pub fn column(&self, resource: ResourceId) -> &[i64] {
        self.0.get(resource.index()).map_or(&[], |column| &column.amounts)
    }
}

/// Append each node's value. Past the end of `by_slot` it is zero.
pub fn gather<T: Copy + Default>(by_slot: &[T], nodes: &[NodeId], values: &mut Vec<T>) {
    let zero = &T::default();
    values.extend(nodes.iter().map(|node| *by_slot.get(node.index()).unwrap_or(zero)));
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn keep_at_least(words: &mut [u64], chunks: &[[i64; WORD]], amount: i64) {
    for (word, chunk) in words.iter_mut().zip(chunks).filter(|(word, _)| **word != 0) {
        *word &= chunk.iter().enumerate().fold(0, |mask, (bit, &has)| mask | u64::from(has >= amount) << bit);
    }
}
