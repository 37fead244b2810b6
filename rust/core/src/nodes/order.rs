//! The order that settles ties between nodes, as two integers per node.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::Node;
use crate::Name;
use crate::arena::NodeId;
use crate::config::{NodeOrder, NodeOrderKind};
use crate::resources::to_float;

/// Lower goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TieBreak {
    pub order: u64,
    /// Compares as the nodes' ids do.
    pub name_rank: u32,
}

impl NodeOrder {
    pub fn key(&self, node: &Node) -> u64 {
        match self.kind {
            NodeOrderKind::Fair => sortable(self.usage(node)),
            NodeOrderKind::Binpacking => sortable(1.0 - self.usage(node)),
            NodeOrderKind::Registration => node.arrival,
        }
    }

    /// The steps and their order are YuniKorn's, since rounding decides its ties.
    fn usage(&self, node: &Node) -> f64 {
        let (mut usage, mut total_weight) = (0.0, 0.0);
        for &(resource, weight) in self.weights.iter().filter(|&&(_, weight)| weight != 0.0) {
            let Some(capacity) = node.allocatable.get(resource) else { continue };
            let share = 1.0 - to_float(node.ledger.free(resource)) / capacity as f64;
            if !share.is_nan() {
                usage += share * weight;
                total_weight += weight;
            }
        }
        if total_weight == 0.0 { 0.0 } else { usage / total_weight }
    }
}

/// An integer that compares as the float does.
pub fn sortable(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

/// Node ids in order, numbered with gaps so that a new one rarely moves the others.
#[derive(Clone, Debug, Default)]
pub(super) struct NameOrder(BTreeMap<Name, (NodeId, u32)>);

impl NameOrder {
    /// Returns the nodes that have a new rank, the new node among them.
    pub fn insert(&mut self, name: Name, node: NodeId) -> Vec<(NodeId, u32)> {
        let below = self.0.range::<str, _>((Unbounded, Excluded(&*name))).next_back().map(|(_, entry)| entry.1);
        let above = self.0.range::<str, _>((Excluded(&*name), Unbounded)).next().map(|(_, entry)| entry.1);
        let (low, high) = (below.unwrap_or(0), above.unwrap_or(u32::MAX));
        // Ids often come in order, so the ends are used up slowly.
        let step = ((high - low) / 2).min(1 << 12);
        let name_rank = match (below, above) {
            (Some(_), None) => low + step,
            (None, Some(_)) => high - step,
            _ => low + (high - low) / 2,
        };
        self.0.insert(name, (node, name_rank));
        if step > 0 { vec![(node, name_rank)] } else { self.spread() }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, u32)> + '_ {
        self.0.values().copied()
    }

    fn spread(&mut self) -> Vec<(NodeId, u32)> {
        let gap = u32::MAX / 2 / self.0.len() as u32;
        for (place, (_, name_rank)) in (0..).zip(self.0.values_mut()) {
            *name_rank = u32::MAX / 4 + place * gap;
        }
        self.iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::Id;

    #[test]
    fn labels_stay_in_order_when_one_gap_is_filled_again_and_again() {
        let mut name_order = NameOrder::default();
        name_order.insert("z".into(), NodeId::new(0));
        name_order.insert("a".into(), NodeId::new(1));
        for index in 2..500 {
            name_order.insert(format!("m{index:04}").into(), NodeId::new(index));
            assert!(name_order.iter().map(|(_, name_rank)| name_rank).is_sorted_by(|a, b| a < b));
        }
    }
}
