//! Subgroups: named sets of a gang's members that start together. `KIND/NAME` says which one a member is in.

use std::collections::BTreeMap;

use super::SubgroupSpec;
use crate::app::App;
use crate::gang::Gang;
use crate::prelude::*;

pub(crate) fn kind_of_subgroup(name: &str) -> &str {
    name.split_once('/').map_or(name, |(kind, _)| kind)
}

/// How many members of each subgroup run, and how many are pending.
pub(crate) struct Census<'a> {
    kinds: Option<&'a BTreeMap<Name, SubgroupSpec>>,
    counts: BTreeMap<&'a Name, (i64, i64)>,
}

impl Gang {
    pub(crate) fn subgroup_census<'a>(&'a self, state: &'a State, app: &App) -> Census<'a> {
        let mut counts = BTreeMap::<_, (i64, i64)>::new();
        for ask in app.asks.iter().map(|&ask| &state.asks[ask]) {
            if let Some((running, pending)) = ask.options.subgroup().map(|name| counts.entry(name).or_default()) {
                *running += i64::from(ask.status == Status::Running);
                *pending += i64::from(ask.status == Status::Pending);
            }
        }
        Census { kinds: self.spec.topology.as_ref().map(|it| &it.subgroups), counts }
    }
}

impl Census<'_> {
    /// How many members must start together for the subgroup to be whole. One that has started takes what there is,
    /// since the others may have finished.
    pub fn missing(&self, name: &Name) -> i64 {
        let size = self.kinds.and_then(|kinds| kinds.get(kind_of_subgroup(name))).map_or(0, |kind| kind.size);
        match self.counts.get(name).copied().unwrap_or_default() {
            (0, _) => size,
            (running, pending) => (size - running).clamp(0, pending),
        }
    }

    /// How many members have yet to be asked for before the subgroup can start.
    pub fn absent(&self, name: &Name) -> i64 {
        (self.missing(name) - self.counts.get(name).map_or(0, |&(_, pending)| pending)).max(0)
    }

    /// For each kind with a minimum, how many more subgroups must start.
    pub fn subgroups_needed(&self) -> BTreeMap<Name, i64> {
        self.short_of_minimum(|name| self.missing(name) == 0).map(|(kind, _, count)| (kind.clone(), count)).collect()
    }

    /// About how many members have yet to be asked for before there are enough subgroups of each kind.
    pub fn absent_for_minimum(&self) -> i64 {
        self.short_of_minimum(|name| self.absent(name) == 0).map(|(_, spec, count)| count * spec.size).sum()
    }

    fn short_of_minimum(&self, counts: impl Fn(&Name) -> bool) -> impl Iterator<Item = (&Name, &SubgroupSpec, i64)> {
        self.kinds.into_iter().flatten().filter(|(_, spec)| spec.min > 0).map(move |(kind, spec)| {
            let found = self.counts.keys().filter(|name| kind_of_subgroup(name) == kind && counts(name)).count();
            (kind, spec, (spec.min - found as i64).max(0))
        })
    }
}
