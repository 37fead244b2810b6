//! The nodes by their labels, taints and images.

use std::borrow::Cow;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::rows::look_up;
use super::selectors::{Effect, Labels, NodeTerm, Operator, Requirement, Taint, Toleration};
use crate::nodes::{NodeSet, Nodes};
use crate::prelude::*;

/// Up to this many values are found by a comparison each, which is faster than a table.
const MOST_COMPARISONS: usize = 8;

/// What the default plugins read of a node.
#[derive(Clone, Debug, Default)]
pub struct NodeFacts {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub is_cordoned: bool,
    /// Each name of each image, with the image's size in bytes. Of equal names the last counts.
    pub images: Vec<(Name, i64)>,
}

/// Names with a number and a value each. Numbers are reused.
#[derive(Clone, Debug, Default)]
struct Numbered<T> {
    numbers: FxHashMap<Name, u32>,
    entries: Slab<(Name, T)>,
    /// One more than the highest number ever given.
    limit: usize,
}

impl<T: Default> Numbered<T> {
    fn find(&self, name: &str) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    fn get(&self, name: &str) -> Option<&T> {
        Some(&self.entries[self.find(name)? as usize].1)
    }

    fn number(&mut self, name: &Name) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let number = self.entries.insert((name.clone(), T::default()));
            self.limit = self.limit.max(number + 1);
            self.numbers.insert(name.clone(), number as u32);
            number as u32
        })
    }

    fn at(&mut self, number: u32) -> &mut T {
        &mut self.entries[number as usize].1
    }

    fn remove(&mut self, number: u32) {
        self.numbers.remove(&self.entries.remove(number as usize).0);
    }
}

/// One label key. A *domain* is a value's number plus one, and 0 stands for a node without the label.
#[derive(Clone, Debug, Default)]
struct Column {
    /// How many nodes have each value.
    values: Numbered<u32>,
    /// Built on first use, since most keys are never asked about.
    domains: OnceLock<Vec<u32>>,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    /// The number of each key, with the node's domain.
    labels: Vec<(u32, u32)>,
    taints: Vec<Taint>,
    /// Sorted by the image's number.
    images: Vec<(u32, i64)>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeIndex {
    /// By slot, padded to whole words of a `NodeSet`.
    entries: Vec<Entry>,
    described: NodeSet,
    count: usize,
    columns: Numbered<Column>,
    by_taints: FxHashMap<Vec<Taint>, NodeSet>,
    cordoned: NodeSet,
    /// The nodes that have each image, in the order in which they reported it, with the size that each reported.
    images: Numbered<Vec<(NodeId, i64)>>,
    /// By node name, since a CSINode may be known before its node.
    volume_limits: FxHashMap<Name, Vec<(Name, i32)>>,
    /// By driver and slot.
    volume_limit_columns: FxHashMap<Name, Vec<i32>>,
    /// Changes whenever a node's labels or taints do.
    version: u64,
}

impl NodeIndex {
    pub fn describe(&mut self, node: NodeId, name: &str, facts: NodeFacts) {
        if self.entries.len() <= node.index() {
            self.grow((node.index() + 1).next_multiple_of(64));
        }
        if !self.described.contains(node) {
            self.described.set(node, true);
            (self.count, self.version) = (self.count + 1, self.version + 1);
            self.fill_volume_limits(node, self.volume_limits.get(name).cloned().unwrap_or_default());
        }
        self.set_labels(node, &facts.labels);
        self.set_taints(node, facts.taints);
        self.set_images(node, &facts.images);
        self.cordoned.set(node, facts.is_cordoned);
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        if self.described.contains(node) {
            self.describe(node, "", NodeFacts::default());
            self.described.set(node, false);
            self.count -= 1;
        }
    }

    /// For each CSI driver with a limit, how many volumes the node's pods may have before the limit can matter.
    pub fn set_volume_limits(&mut self, name: Name, node: Option<NodeId>, limits: Vec<(Name, i32)>) {
        node.into_iter().for_each(|node| self.fill_volume_limits(node, limits.clone()));
        if limits.is_empty() {
            self.volume_limits.remove(&name)
        } else {
            self.volume_limits.insert(name, limits)
        };
    }

    /// The length of every column.
    pub(crate) fn width(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn all(&self) -> &NodeSet {
        &self.described
    }

    pub(super) fn cordoned(&self) -> &NodeSet {
        &self.cordoned
    }

    /// Each distinct list of taints, with the nodes that have it.
    pub(super) fn by_taints(&self) -> impl Iterator<Item = (&[Taint], &NodeSet)> {
        self.by_taints.iter().map(|(taints, nodes)| (&taints[..], nodes))
    }

    pub(super) fn holders(&self, image: &str) -> &[(NodeId, i64)] {
        self.images.get(image).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has_image(&self, node: NodeId, image: &str) -> bool {
        let images = self.entries.get(node.index()).map_or(&[][..], |entry| &entry.images);
        self.images.find(image).is_some_and(|image| images.binary_search_by_key(&image, |&(it, _)| it).is_ok())
    }

    /// By slot. A slot past the end has no limit.
    pub(super) fn volume_limits(&self, driver: &str) -> &[i32] {
        self.volume_limit_columns.get(driver).map_or(&[], Vec::as_slice)
    }

    /// Each slot's domain for a label key.
    pub(super) fn domains(&self, key: &str) -> Cow<'_, [u32]> {
        let Some(number) = self.columns.find(key) else { return vec![0; self.width()].into() };
        let domain = |entry: &Entry| entry.labels.iter().find(|&&(key, _)| key == number).map_or(0, |&(_, it)| it);
        self.columns.entries[number as usize].1.domains.get_or_init(|| self.entries.iter().map(domain).collect()).into()
    }

    /// 0 if no node has this value.
    pub(super) fn domain_named(&self, key: &str, value: &str) -> u32 {
        self.columns.get(key).and_then(|column| column.values.find(value)).map_or(0, |number| number + 1)
    }

    /// One more than the highest domain of a key.
    pub(super) fn domain_limit(&self, key: &str) -> usize {
        self.columns.get(key).map_or(0, |column| column.values.limit) + 1
    }

    /// How many domains the nodes are in, domain 0 included.
    pub(super) fn domain_count(&self, key: &str) -> usize {
        let values = self.columns.get(key).into_iter().flat_map(|column| &column.values.entries);
        let (domains, nodes) = values.fold((0, 0), |(domains, all), (_, &(_, nodes))| (domains + 1, all + nodes));
        domains + usize::from((nodes as usize) < self.count)
    }

    pub(super) fn matching_any(&self, all: &Nodes, terms: &[NodeTerm]) -> NodeSet {
        let mut nodes = NodeSet::default();
        terms.iter().for_each(|term| nodes.add_all(&self.matching(all, term)));
        nodes
    }

    pub(super) fn matching(&self, all: &Nodes, term: &NodeTerm) -> NodeSet {
        if term.labels.is_empty() && term.name.is_empty() {
            return NodeSet::default();
        }
        let mut nodes = self.described.clone();
        for requirement in term.name.requirements() {
            let mut named = NodeSet::default();
            requirement.values.iter().filter_map(|name| all.find(name)).for_each(|node| named.set(node, true));
            if requirement.operator == Operator::In { nodes.keep_only(&named) } else { nodes.remove_all(&named) }
        }
        term.labels.requirements().iter().for_each(|requirement| self.keep_meeting(requirement, &mut nodes));
        nodes
    }

    pub(super) fn keep_labelled(&self, key: &str, nodes: &mut NodeSet) {
        nodes.remove_all(&NodeSet::where_equal(&self.domains(key), 0));
    }

    pub(super) fn keep_tolerated(&self, tolerations: &[Toleration], nodes: &mut NodeSet) {
        let repels = |taint: &Taint| taint.effect != Effect::PreferNoSchedule && !taint.is_tolerated_by(tolerations);
        self.by_taints().filter(|(taints, _)| taints.iter().any(repels)).for_each(|(_, it)| nodes.remove_all(it));
    }

    fn keep_meeting(&self, requirement @ Requirement { key, operator, values }: &Requirement, nodes: &mut NodeSet) {
        let listed: SmallVec<[u32; MOST_COMPARISONS]> = match operator {
            Operator::In | Operator::NotIn => {
                values.iter().map(|value| self.domain_named(key, value)).filter(|&domain| domain > 0).collect()
            }
            Operator::Exists | Operator::DoesNotExist => [0].into_iter().collect(),
            Operator::Gt | Operator::Lt => {
                let known = self.columns.get(key).into_iter().flat_map(|column| &column.values.entries);
                known.filter(|(_, (value, _))| requirement.accepts(Some(value))).map(|(it, _)| it as u32 + 1).collect()
            }
        };
        let (domains, mut found) = (self.domains(key), NodeSet::default());
        if listed.len() <= MOST_COMPARISONS {
            listed.iter().for_each(|&domain| found.add_all(&NodeSet::where_equal(&domains, domain)));
        } else {
            let mut is_listed = vec![0; self.domain_limit(key)];
            listed.iter().for_each(|&domain| is_listed[domain as usize] = 1);
            found = NodeSet::where_within(&look_up(&is_listed, &domains), 1, 1);
        }
        if matches!(operator, Operator::NotIn | Operator::Exists) {
            nodes.remove_all(&found);
        } else {
            nodes.keep_only(&found);
        }
    }

    fn grow(&mut self, width: usize) {
        self.entries.resize_with(width, Entry::default);
        let built = self.columns.entries.iter_mut().filter_map(|(_, (_, column))| column.domains.get_mut());
        built.for_each(|domains| domains.resize(width, 0));
    }

    fn set_labels(&mut self, node: NodeId, labels: &Labels) {
        let count = |(key, value): &(Name, Name)| {
            let key = self.columns.number(key);
            let values = &mut self.columns.at(key).values;
            let value = values.number(value);
            *values.at(value) += 1;
            (key, value + 1)
        };
        let new: Vec<_> = labels.iter().map(count).collect();
        let old = std::mem::replace(&mut self.entries[node.index()].labels, new.clone());
        self.version += u64::from(old != new);
        for (key, domain) in old {
            let column = self.columns.at(key);
            column.domains.get_mut().into_iter().for_each(|domains| domains[node.index()] = 0);
            *column.values.at(domain - 1) -= 1;
            if *column.values.at(domain - 1) == 0 {
                column.values.remove(domain - 1);
            }
            if column.values.entries.is_empty() {
                self.columns.remove(key);
            }
        }
        for (key, domain) in new {
            self.columns.at(key).domains.get_mut().into_iter().for_each(|domains| domains[node.index()] = domain);
        }
    }

    fn set_taints(&mut self, node: NodeId, taints: Vec<Taint>) {
        if self.entries[node.index()].taints == taints {
            return;
        }
        self.version += 1;
        let old = std::mem::replace(&mut self.entries[node.index()].taints, taints.clone());
        if let Some(nodes) = self.by_taints.get_mut(&old) {
            nodes.set(node, false);
            if nodes.is_empty() {
                self.by_taints.remove(&old);
            }
        }
        if !taints.is_empty() {
            self.by_taints.entry(taints).or_default().set(node, true);
        }
    }

    fn set_images(&mut self, node: NodeId, images: &[(Name, i64)]) {
        let mut new: Vec<_> = images.iter().rev().map(|(name, size)| (self.images.number(name), *size)).collect();
        new.sort_by_key(|&(image, _)| image);
        new.dedup_by_key(|&mut (image, _)| image);
        let old = std::mem::take(&mut self.entries[node.index()].images);
        for &(image, size) in new.iter().filter(|it| old.binary_search(it).is_err()) {
            self.images.at(image).push((node, size));
        }
        for &(image, size) in old.iter().filter(|it| new.binary_search(it).is_err()) {
            self.images.at(image).retain(|&holder| holder != (node, size));
            if self.images.at(image).is_empty() {
                self.images.remove(image);
            }
        }
        self.entries[node.index()].images = new;
    }

    fn fill_volume_limits(&mut self, node: NodeId, limits: Vec<(Name, i32)>) {
        self.volume_limit_columns.values_mut().filter_map(|it| it.get_mut(node.index())).for_each(|it| *it = i32::MAX);
        for (driver, limit) in limits {
            let column = self.volume_limit_columns.entry(driver).or_default();
            column.resize(column.len().max((node.index() + 1).next_multiple_of(64)), i32::MAX);
            column[node.index()] = limit;
        }
    }
}
