//! The nodes that a program scores, laid out so that each step is one loop over a column.

use std::borrow::Cow;

use multiversion::multiversion;

use super::counting::Counter;
use crate::nodes::{NodeSet, gather};
use crate::prelude::*;

#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Every slot, and whether it takes part. The scores of the others mean nothing, but are within 0 and 100.
    Slots(&'a [bool]),
    Nodes(&'a [NodeId]),
    /// For a plugin's hooks: each row has a value for each of `Counting::keys`.
    Domains(&'a [Vec<Option<Name>>]),
}

impl Rows<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Slots(rows) => rows.len(),
            Self::Nodes(rows) => rows.len(),
            Self::Domains(rows) => rows.len(),
        }
    }

    pub(super) fn taking_part(&self) -> Cow<'_, [bool]> {
        match *self {
            Self::Slots(rows) => rows.into(),
            _ => vec![true; self.len()].into(),
        }
    }

    /// Each row's domain for the counter at this place among the program's.
    pub(super) fn domains<'s>(&self, state: &'s State, counter: &Counter, place: usize) -> Cow<'s, [u32]> {
        match *self {
            Self::Slots(_) => state.kube.nodes.domains(&counter.key),
            Self::Nodes(nodes) => {
                let mut domains = Vec::new();
                gather(&state.kube.nodes.domains(&counter.key), nodes, &mut domains);
                for (domain, &node) in domains.iter_mut().zip(nodes).filter(|_| counter.is_per_node) {
                    *domain = if *domain == 0 { 0 } else { node.index() as u32 + 1 };
                }
                domains.into()
            }
            Self::Domains(rows) => rows.iter().map(|row| counter.domain_named(state, row.get(place))).collect(),
        }
    }

    /// Each row's entry in a tally's `counts`, given the row's domain.
    pub(super) fn counts(&self, counter: &Counter, domains: &[u32], counts: &[i32]) -> Vec<i32> {
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        fn by_slot(domains: &[u32], counts: &[i32], missing: i32) -> Vec<i32> {
            let mut found = counts.to_vec();
            found.iter_mut().zip(domains).for_each(|(count, &it)| *count = if it == 0 { missing } else { *count });
            found
        }
        match self {
            Self::Slots(_) if counter.is_per_node => by_slot(domains, &counts[1..], counts[0]),
            _ => look_up(counts, domains),
        }
    }

    /// For each row, the sum of the weights of the sets that hold its node.
    pub(super) fn sum_weights(&self, sets: &[(Cow<NodeSet>, f64)], sums: &mut Vec<f64>) {
        sums.clear();
        sums.resize(self.len(), 0.0);
        for (set, weight) in sets {
            match *self {
                Self::Slots(_) => set.add_to_members(*weight, sums),
                Self::Nodes(nodes) => {
                    sums.iter_mut().zip(nodes).for_each(|(sum, &it)| *sum += f64::from(set.contains(it)) * weight)
                }
                Self::Domains(_) => (),
            }
        }
    }
}

pub(super) fn look_up(table: &[i32], indexes: &[u32]) -> Vec<i32> {
    /// A key such as the zone has so few values that comparing with each is faster than a load.
    #[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn by_comparing(table: &[i32], indexes: &[u32]) -> Vec<i32> {
        let mut found = vec![table[0]; indexes.len()];
        for (place, &value) in (0..).zip(table).filter(|&(_, &value)| value != table[0]) {
            found.iter_mut().zip(indexes).for_each(|(it, &index)| *it = if index == place { value } else { *it });
        }
        found
    }
    if table.len() <= 8 { by_comparing(table, indexes) } else { indexes.iter().map(|&it| table[it as usize]).collect() }
}

/// The least and the greatest of the values that take part, or two zeros if none does.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn extremes(values: &[f64], taking_part: &[bool]) -> (f64, f64) {
    // Integers that compare as the floats do, since the compiler does not vectorise a minimum of floats.
    let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
    let (mut least, mut most) = (i64::MAX, i64::MIN);
    for (value, &takes_part) in values.iter().zip(taking_part) {
        let (key, keep) = (flip(value.to_bits() as i64), -i64::from(takes_part));
        least = least.min(key & keep | i64::MAX & !keep);
        most = most.max(key & keep | i64::MIN & !keep);
    }
    let value = |key| f64::from_bits(flip(key) as u64);
    if least > most { (0.0, 0.0) } else { (value(least), value(most)) }
}
