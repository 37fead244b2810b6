//! A group's members, sorted into the slices and subgroups that keep to a domain, and into batches of equal members.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::gang::{Gang, MemberCounts};
use crate::placer::Group;
use crate::prelude::*;
use crate::topology::{DomainId, Levels, Shape, Slicing, Tree, kind_of_subgroup};

/// Members are known by their index in the group.
pub(super) type MemberIndex = usize;

/// A member that runs already.
pub(super) struct Running {
    pub leaf: DomainId,
    pub rank: Option<u32>,
    subgroup: Option<Name>,
}

/// What is known of a group before any node is looked at.
pub(super) struct Roster<'a> {
    pub group: &'a Group,
    pub tree: &'a Tree,
    pub shape: &'a Shape,
    /// Oldest first.
    pub running: Vec<Running>,
    pub ranks: Vec<Option<u32>>,
    /// The members, those that should start first at the front.
    pub by_importance: Vec<MemberIndex>,
    pub arrivals: Vec<u64>,
    roles: Vec<Option<Name>>,
    subgroups: Vec<Subgroup>,
    subgroup_of: Vec<Option<usize>>,
    /// How many more subgroups of each kind must start.
    subgroups_needed: BTreeMap<Name, i64>,
}

struct Subgroup {
    name: Name,
    levels: Levels,
    members: Vec<MemberIndex>,
    /// How many of them must start together.
    least: i64,
    is_started: bool,
}

/// Equal members that are laid out in one step. With `slices`, they are whole slices and at most one short one.
pub(super) struct Batch<'a> {
    pub kind: usize,
    pub members: Vec<MemberIndex>,
    pub slices: &'a [Slicing],
}

/// The gang itself, a subgroup, or a slice that cannot be part of a batch.
#[derive(Default)]
pub(super) struct Part<'a> {
    /// The part within whose domain it lies.
    pub parent: usize,
    pub levels: Levels,
    /// Where its running members are, oldest first.
    pub anchors: Vec<DomainId>,
    /// Its members, with those of the parts within it.
    pub members: Vec<MemberIndex>,
    /// How many members of its own batches must be placed, if any are.
    pub least: i64,
    pub batches: Vec<Batch<'a>>,
}

/// The part that is the whole gang.
pub(super) const GANG: usize = 0;

impl<'a> Roster<'a> {
    pub fn new(state: &State, group: &'a Group, tree: &'a Tree, shape: &'a Shape) -> Self {
        let app = state.app_of(group.lead());
        let gang = app.gang.as_ref().expect("only a gang has a topology");
        let in_slices = (!shape.slices.is_empty()).then(|| gang.ranks.of_members(state, app, gang.running.total == 0));
        let rank = |ask: AskId| match &in_slices {
            Some(ranks) => ranks.get(&ask).copied(),
            None => state.asks[ask].options.member_rank(),
        };
        let mut running = if gang.running.total == 0 { Vec::new() } else { app.asks.clone() };
        running.retain(|&ask| state.asks[ask].status == Status::Running);
        let running = state.by_arrival(&running).into_iter().filter_map(|ask| {
            let subgroup = state.asks[ask].options.subgroup().cloned();
            Some(Running { leaf: tree.leaf(state.asks[ask].node()?)?, rank: rank(ask), subgroup })
        });
        let ranks: Vec<_> = group.asks().map(rank).collect();
        let mut by_importance: Vec<_> = (0..ranks.len()).collect();
        if ranks.iter().any(Option::is_some) {
            let priority = |it: usize| in_slices.is_none().then(|| state.asks[group.members[it].ask].options.priority);
            by_importance.sort_by_key(|&member| (Reverse(priority(member)), ranks[member]));
        }
        let mut roster = Self {
            running: running.collect(),
            arrivals: group.asks().map(|ask| state.asks[ask].arrival).collect(),
            roles: group.asks().map(|ask| state.asks[ask].options.role().cloned()).collect(),
            subgroups: Vec::new(),
            subgroup_of: vec![None; ranks.len()],
            subgroups_needed: BTreeMap::new(),
            group,
            tree,
            shape,
            ranks,
            by_importance,
        };
        if !shape.subgroups.is_empty() {
            roster.find_subgroups(state, gang);
        }
        roster
    }

    fn find_subgroups(&mut self, state: &State, gang: &Gang) {
        let (census, mut numbers) = (gang.subgroup_census(state, state.app_of(self.group.lead())), BTreeMap::new());
        for &member in &self.by_importance {
            let Some(name) = state.asks[self.group.members[member].ask].options.subgroup() else { continue };
            let Some(&levels) = self.shape.subgroups.get(kind_of_subgroup(name)) else { continue };
            let number = *numbers.entry(name).or_insert(self.subgroups.len());
            if number == self.subgroups.len() {
                let missing = census.missing(name);
                let (name, members) = (name.clone(), Vec::new());
                self.subgroups.push(Subgroup {
                    name,
                    levels,
                    members,
                    least: missing.max(1),
                    is_started: missing == 0,
                });
            }
            self.subgroups[number].members.push(member);
            self.subgroup_of[member] = Some(number);
        }
        if !gang.is_whole() {
            self.subgroups_needed = census.subgroups_needed();
        }
    }

    pub fn has_parts(&self) -> bool {
        !self.shape.slices.is_empty() || !self.subgroups.is_empty()
    }

    pub fn has_subgroups(&self) -> bool {
        !self.subgroups.is_empty()
    }

    /// The members to start, of those that have a place: enough for every minimum, in whole subgroups.
    pub fn select(&self, has_place: impl Fn(MemberIndex) -> bool) -> Option<Vec<MemberIndex>> {
        let (mut needed, mut is_taken) = (self.group.needed.clone(), vec![false; self.ranks.len()]);
        let mut subgroups_needed = self.subgroups_needed.clone();
        let mut is_begun = vec![false; self.subgroups.len()];
        type Wanted = fn(&MemberCounts, Option<&Name>, bool) -> bool;
        let passes: [Wanted; 3] = [
            |_, _, is_needed_subgroup| is_needed_subgroup,
            |needed, role, _| role.is_some_and(|role| needed.roles.get(role) > Some(&0)),
            |needed, _, _| needed.total > 0,
        ];
        for is_wanted in passes {
            for &member in &self.by_importance {
                let number = self.subgroup_of[member].filter(|&it| !is_begun[it] && !self.subgroups[it].is_started);
                let left = number.and_then(|it| subgroups_needed.get_mut(kind_of_subgroup(&self.subgroups[it].name)));
                let is_needed_subgroup = left.as_ref().is_some_and(|left| **left > 0);
                if !is_wanted(&needed, self.roles[member].as_ref(), is_needed_subgroup)
                    || is_taken[member]
                    || !has_place(member)
                {
                    continue;
                }
                let mut mates = Vec::new();
                if let Some(number) = number {
                    let Subgroup { members, least, .. } = &self.subgroups[number];
                    mates.extend(members.iter().filter(|&&it| it != member && has_place(it)).take(*least as usize - 1));
                    if mates.len() as i64 + 1 < *least {
                        continue;
                    }
                    is_begun[number] = true;
                    left.into_iter().for_each(|left| *left -= 1);
                }
                for member in mates.into_iter().chain([member]) {
                    is_taken[member] = true;
                    needed.add(self.roles[member].as_ref(), -1);
                }
            }
        }
        let left = needed.roles.values().chain(subgroups_needed.values()).chain([&needed.total]);
        left.into_iter().all(|&left| left <= 0).then(|| (0..is_taken.len()).filter(|&it| is_taken[it]).collect())
    }

    /// Whether these places keep to every required level.
    pub fn allows(&self, places: &[(MemberIndex, DomainId)]) -> bool {
        let mut domains = FxHashMap::default();
        let running = self.running.iter().map(|it| (it.leaf, it.rank, it.subgroup.as_ref(), false));
        let subgroup = |member: MemberIndex| self.subgroup_of[member].map(|it| &self.subgroups[it].name);
        let new = places.iter().map(|&(member, leaf)| (leaf, self.ranks[member], subgroup(member), true));
        running.chain(new).all(|(leaf, rank, subgroup, is_new)| {
            let of_subgroup = subgroup.and_then(|it| self.shape.subgroups.get(kind_of_subgroup(it)));
            let of_slices =
                self.shape.slices.iter().filter_map(|it| Some((it.level, it.size, i64::from(rank?) / it.size)));
            let mut parts = of_slices.map(|(level, size, slice)| (level, (size, slice, None)));
            let mut shares = |level: usize, part| {
                let domain = self.tree.ancestor(leaf, level);
                (*domains.entry(part).or_insert(domain) == domain && self.tree[domain].is_real) || !is_new
            };
            shares(self.shape.levels.required, (0, 0, None))
                && of_subgroup.is_none_or(|levels| shares(levels.required, (0, 1, subgroup)))
                && parts.all(|(level, part)| shares(level, part))
        })
    }

    /// The gang, and after it the parts of these members. Each comes after its parent.
    pub fn divide(&self, members: &[MemberIndex], kinds: &[usize]) -> Vec<Part<'a>> {
        let mut is_included = vec![false; self.ranks.len()];
        members.iter().for_each(|&member| is_included[member] = true);
        let mut members: Vec<_> = self.by_importance.iter().copied().filter(|&it| is_included[it]).collect();
        if self.shape.slices.is_empty() && !self.group.needed.roles.is_empty() {
            let mut left = self.group.needed.roles.clone();
            let mut fills_a_role = vec![false; self.ranks.len()];
            for &member in &members {
                if let Some(left) = self.roles[member].as_ref().and_then(|role| left.get_mut(role)) {
                    (fills_a_role[member], *left) = (*left > 0, *left - 1);
                }
            }
            members.sort_by_key(|&member| !fills_a_role[member]);
        }
        let anchors = self.running.iter().map(|it| it.leaf).collect();
        let mut parts = vec![Part { levels: self.shape.levels, anchors, members: members.clone(), ..Part::default() }];
        for Subgroup { name, levels, members, least, .. } in &self.subgroups {
            let members: Vec<_> = members.iter().copied().filter(|&it| is_included[it]).collect();
            if !members.is_empty() {
                let anchors = self.running.iter().filter(|it| it.subgroup.as_ref() == Some(name)).map(|it| it.leaf);
                let (anchors, batches) = (anchors.collect(), batches(&members, kinds, &[]));
                parts.push(Part { parent: GANG, levels: *levels, anchors, members, least: *least, batches });
            }
        }
        members.retain(|&member| self.subgroup_of[member].is_none());
        let is_in_slice = |&member: &MemberIndex| !self.shape.slices.is_empty() && self.ranks[member].is_some();
        let (in_slices, others): (Vec<_>, Vec<_>) = members.into_iter().partition(is_in_slice);
        parts[GANG].batches = batches(&others, kinds, &[]);
        self.divide_slices(&in_slices, kinds, &self.shape.slices, GANG, &mut parts);
        parts
    }

    /// `members` are in the order of their ranks.
    fn divide_slices(
        &self,
        members: &[MemberIndex],
        kinds: &[usize],
        slices: &'a [Slicing],
        parent: usize,
        parts: &mut Vec<Part<'a>>,
    ) {
        let Some(&Slicing { size, level }) = slices.first() else {
            return parts[parent].batches.extend(batches(members, kinds, &[]));
        };
        let rank = |member: MemberIndex| self.ranks[member].map_or(0, i64::from);
        let mut anchors = FxHashMap::<i64, Vec<DomainId>>::default();
        for (rank, leaf) in self.running.iter().filter_map(|it| Some((i64::from(it.rank?), it.leaf))) {
            anchors.entry(rank / size).or_default().push(leaf);
        }
        let mut regular = Vec::new();
        for slice in members.chunk_by(|&one, &other| rank(one) / size == rank(other) / size) {
            let number = rank(slice[0]) / size;
            let anchors = anchors.remove(&number).unwrap_or_default();
            let is_regular = anchors.is_empty()
                && (slice.len() as i64 == size || slice.last() == members.last())
                && (number * size..).zip(slice).all(|(next, &it)| rank(it) == next && kinds[it] == kinds[slice[0]]);
            if is_regular {
                regular.extend(slice);
                continue;
            }
            let (levels, starts_whole) = (Levels { required: level, preferred: level }, anchors.is_empty());
            parts.push(Part { parent, levels, anchors, members: slice.to_vec(), ..Part::default() });
            let part = parts.len() - 1;
            self.divide_slices(slice, kinds, &slices[1..], part, parts);
            let own: usize = parts[part].batches.iter().map(|batch| batch.members.len()).sum();
            parts[part].least = if starts_whole { own } else { own.min(1) } as i64;
        }
        parts[parent].batches.extend(batches(&regular, kinds, slices));
    }
}

fn batches<'a>(members: &[MemberIndex], kinds: &[usize], slices: &'a [Slicing]) -> Vec<Batch<'a>> {
    let mut by_kind = BTreeMap::<usize, Vec<MemberIndex>>::new();
    for run in members.chunk_by(|&one, &other| kinds[one] == kinds[other]) {
        by_kind.entry(kinds[run[0]]).or_default().extend(run);
    }
    by_kind.into_iter().map(|(kind, members)| Batch { kind, members, slices }).collect()
}
