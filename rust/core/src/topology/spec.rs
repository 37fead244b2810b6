//! What a gang asks of the topology: by name as it was given, and as levels of a tree.

use std::collections::{BTreeMap, BTreeSet};

use super::Topologies;
use crate::Name;

pub const MAX_LEVELS: usize = 16;

/// The names of the last level, at which each node is a domain of its own.
const NODE_LEVEL: [&str; 2] = ["node", "kubernetes.io/hostname"];

/// How close some members must be, and should be.
#[derive(Clone, Debug, Default)]
pub struct Closeness {
    /// They share one domain of this level.
    pub required: Option<Name>,
    /// They use as few domains as they can, at each level down to this one.
    pub preferred: Option<Name>,
}

/// Each run of `size` ranks shares a domain.
#[derive(Clone, Debug)]
pub struct SliceSpec {
    pub size: i64,
    pub level: Name,
}

/// One kind of subgroup. Each starts with `size` members at once, and the gang with `min` such subgroups.
#[derive(Clone, Debug, Default)]
pub struct SubgroupSpec {
    pub size: i64,
    pub min: i64,
    pub closeness: Closeness,
}

#[derive(Clone, Debug, Default)]
pub struct TopologySpec {
    /// The gang's own tree, in place of the configured one.
    pub levels: Vec<Name>,
    pub closeness: Closeness,
    /// Largest first. Each size is a multiple of the next.
    pub slices: Vec<SliceSpec>,
    pub subgroups: BTreeMap<Name, SubgroupSpec>,
}

/// A `Closeness` in one tree. Level 0 is no constraint.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Levels {
    pub required: usize,
    /// No wider than `required`.
    pub preferred: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slicing {
    pub size: i64,
    pub level: usize,
}

/// A `TopologySpec` under the present configuration.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub tree: usize,
    /// Whether the levels come from a stated tree. Otherwise they are only the attributes that the gang names, and
    /// scores choose its nodes within them.
    pub has_stated_tree: bool,
    pub levels: Levels,
    pub slices: Vec<Slicing>,
    pub subgroups: BTreeMap<Name, Levels>,
}

impl Shape {
    pub fn has_parts(&self) -> bool {
        !self.slices.is_empty() || !self.subgroups.is_empty()
    }
}

/// The names that are not those of the last level.
pub(super) fn attributes<'a>(names: impl IntoIterator<Item = &'a Name>) -> impl Iterator<Item = &'a Name> {
    names.into_iter().filter(|name| !NODE_LEVEL.contains(&name.as_str()))
}

impl TopologySpec {
    pub fn asks_anything(&self) -> bool {
        self.names().next().is_some() || !self.subgroups.is_empty()
    }

    /// What it requires, as the words that follow a number of members.
    pub fn requirements(&self) -> String {
        let whole = self.closeness.required.iter().map(|level| format!(" in one {level}"));
        let slices = self.slices.iter().map(|it| format!(", each {} in one {}", it.size, it.level));
        let levels: BTreeSet<_> = self.subgroups.values().filter_map(|it| it.closeness.required.as_ref()).collect();
        whole.chain(slices).chain(levels.iter().map(|level| format!(", each subgroup in one {level}"))).collect()
    }

    /// Every level that it names, in the order in which they are taken to narrow if no tree says.
    fn names(&self) -> impl Iterator<Item = &Name> {
        fn both(closeness: &Closeness) -> impl Iterator<Item = &Name> {
            closeness.required.iter().chain(&closeness.preferred)
        }
        let of_subgroups = self.subgroups.values().flat_map(|it| both(&it.closeness));
        both(&self.closeness).chain(of_subgroups).chain(self.slices.iter().map(|it| &it.level))
    }
}

impl Topologies {
    /// Find the gang's tree, or make it. A level that the stated tree lacks goes above it if the whole gang requires
    /// it, and otherwise below. A gang that names only such levels gets a tree of those alone.
    pub(crate) fn shape_of(&mut self, spec: &TopologySpec) -> Shape {
        let mut levels: Vec<_> = match self.configured() {
            Some(tree) if spec.levels.is_empty() => tree.levels().to_vec(),
            _ => attributes(&spec.levels).cloned().collect(),
        };
        let named: Vec<_> = attributes(spec.names()).collect();
        if !named.is_empty() && !named.iter().any(|name| levels.contains(name)) {
            levels.clear();
        }
        let has_stated_tree = !levels.is_empty();
        for name in named {
            if !levels.contains(name) {
                let place = if spec.closeness.required.as_ref() == Some(name) { 0 } else { levels.len() };
                levels.insert(place, name.clone());
            }
        }
        let level = |name: &Name| levels.iter().position(|it| it == name).unwrap_or(levels.len()) + 1;
        let resolve = |Closeness { required, preferred }: &Closeness| {
            let required = required.as_ref().map_or(0, level);
            Levels { required, preferred: preferred.as_ref().map_or(0, level).max(required) }
        };
        // A smaller slice lies within a larger one, so it keeps to that one's level at least.
        let slices = spec.slices.iter().scan(0, |widest, it| {
            *widest = level(&it.level).max(*widest);
            Some(Slicing { size: it.size, level: *widest })
        });
        Shape {
            has_stated_tree,
            levels: resolve(&spec.closeness),
            slices: slices.collect(),
            subgroups: spec.subgroups.iter().map(|(kind, it)| (kind.clone(), resolve(&it.closeness))).collect(),
            tree: self.track(levels),
        }
    }
}
