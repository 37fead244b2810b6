//! Upper bounds on how many members can still be placed, which show most dead ends without a trial.

use rustc_hash::FxHashMap;

use super::kinds::{Kinds, Link};
use crate::gang::MemberCounts;
use crate::kube::Relation;
use crate::placer::places::{MOST_SIZES_COMPARED, covers};
use crate::prelude::*;

/// The nodes that a kind may go to, sorted, each with the most members of that kind that it could still take.
pub(super) type Places = Vec<(NodeId, i64)>;

/// What a node has for the group: its room or, if room is being made, all that the placed members have not taken.
pub(super) struct Room<'a> {
    pub state: &'a State,
    pub taken: Option<&'a FxHashMap<NodeId, Totals>>,
}

impl Room<'_> {
    pub fn of(&self, node: NodeId, resource: ResourceId) -> i64 {
        let Some(taken) = self.taken else { return self.state.nodes.room().get(resource, node) };
        self.state.nodes.capacity().get(resource, node) - taken.get(&node).map_or(0, |it| it.get(resource) as i64)
    }

    pub fn times(&self, node: NodeId, demand: &Demand) -> i64 {
        demand.times_within(|resource| self.of(node, resource))
    }
}

pub(super) struct Counts<'a, 'g> {
    kinds: &'a Kinds<'g>,
    /// For each kind, its places and how many of its members have none yet.
    places: &'a [Places],
    left: &'a [i64],
    needed: &'a MemberCounts,
    room: Room<'a>,
    /// For each kind, its places added up.
    totals: Vec<i64>,
}

impl<'a, 'g> Counts<'a, 'g> {
    pub fn new(
        kinds: &'a Kinds<'g>,
        places: &'a [Places],
        left: &'a [i64],
        needed: &'a MemberCounts,
        room: Room<'a>,
    ) -> Self {
        let totals = places.iter().map(|places| places.iter().map(|&(_, count)| count).sum()).collect();
        Self { kinds, places, left, needed, room, totals }
    }

    /// How many of a kind could be placed, were it the only one.
    pub fn available(&self, kind: usize) -> i64 {
        self.totals[kind].min(self.left[kind])
    }

    /// How many places a kind has beyond one for each of its members.
    pub fn slack(&self, kind: usize) -> i64 {
        self.totals[kind] - self.left[kind]
    }

    /// How many members of these kinds must be placed, since the other kinds cannot make up the number.
    pub fn least(&self, is_among: impl Fn(usize) -> bool) -> i64 {
        let others = || (0..self.left.len()).filter(|&kind| !is_among(kind));
        let of_role = |(role, needed): (&Name, &i64)| {
            let alike = others().filter(|&kind| self.kinds.all[kind].role.as_ref() == Some(role));
            needed - alike.map(|kind| self.available(kind)).sum::<i64>()
        };
        let of_all = self.needed.total - others().map(|kind| self.available(kind)).sum::<i64>();
        self.needed.roles.iter().map(of_role).fold(of_all.max(0), i64::max)
    }

    pub fn might_be_enough(&self) -> bool {
        let most = |is_among: &dyn Fn(usize) -> bool| self.most(is_among, 1, |_| 0)[0];
        let fills = |(role, &needed): (&Name, &i64)| {
            needed <= 0 || most(&|kind| self.kinds.all[kind].role.as_ref() == Some(role)) >= needed
        };
        most(&|_| true) >= self.needed.total
            && self.needed.roles.iter().all(fills)
            && self.kinds.links.iter().all(|link| self.has_enough_domains(link))
            && self.has_enough_in_sum()
    }

    /// For each of a link's domains, the most members that it could take of the kinds that the link involves.
    pub fn most_by_domain(&self, link: &Link) -> Vec<i64> {
        let domains = link.domains.iter().max().map_or(1, |&highest| highest as usize + 1);
        self.most(&|kind| link.involves(kind), domains, |node| link.domain(node))
    }

    fn most(&self, is_among: &dyn Fn(usize) -> bool, domains: usize, domain: impl Fn(NodeId) -> usize) -> Vec<i64> {
        let kinds: Vec<_> = (0..self.left.len()).filter(|&kind| self.left[kind] > 0 && is_among(kind)).collect();
        let add_up = |kinds: &[usize]| {
            let mut sums = vec![0; domains];
            for &kind in kinds {
                let mut own = vec![0; domains];
                self.places[kind].iter().for_each(|&(node, count)| own[domain(node)] += count);
                sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own.min(self.left[kind]));
            }
            sums
        };
        let (mut most, mut sizes) = (add_up(&kinds), Vec::new());
        for size in kinds.iter().map(|&kind| self.demand(kind)) {
            if sizes.contains(&size) || sizes.len() == MOST_SIZES_COMPARED {
                continue;
            }
            sizes.push(size);
            let (larger, others): (Vec<_>, Vec<_>) =
                kinds.iter().copied().partition(|&kind| covers(self.demand(kind), size));
            if larger.len() > 1 {
                let mut sums = add_up(&others);
                for (node, count) in self.merged(&larger) {
                    sums[domain(node)] += count.min(self.room.times(node, size));
                }
                most.iter_mut().zip(sums).for_each(|(most, sum)| *most = sum.min(*most));
            }
        }
        most
    }

    /// Members that repel one another need a domain each.
    fn has_enough_domains(&self, link: &Link) -> bool {
        if link.rule.relation != Relation::AntiAffinity {
            return true;
        }
        let repels = |kind: usize| link.obeys[kind] && link.is_counted[kind] && self.left[kind] > 0;
        let (kinds, mut is_seen): (Vec<_>, _) = ((0..self.left.len()).filter(|&it| repels(it)).collect(), Vec::new());
        let mut places = 0;
        for (domain, count) in self.merged(&kinds).into_iter().map(|(node, count)| (link.domain(node), count)) {
            is_seen.resize(is_seen.len().max(domain + 1), false);
            places += if domain == 0 { count } else { i64::from(!std::mem::replace(&mut is_seen[domain], true)) };
        }
        places >= self.least(repels)
    }

    /// Whether the usable nodes together have as much of each resource as the members need.
    fn has_enough_in_sum(&self) -> bool {
        let kinds: Vec<_> = (0..self.left.len()).filter(|&kind| self.left[kind] > 0).collect();
        if kinds.len() < 2 {
            return true;
        }
        let spare = kinds.iter().map(|&kind| self.available(kind)).sum::<i64>() - self.needed.total;
        let mut wanted = Totals::default();
        kinds.iter().for_each(|&kind| wanted.add(&self.demand(kind).needs, (self.available(kind) - spare).max(0)));
        wanted.iter().all(|(resource, amount)| {
            let users = kinds.iter().copied().filter(|&kind| self.demand(kind).needs.get(resource).is_some());
            let nodes = self.merged(&users.collect::<Vec<_>>());
            nodes.iter().map(|&(node, _)| i128::from(self.room.of(node, resource))).sum::<i128>() >= amount
        })
    }

    /// The nodes on which any of these kinds has a place, with the places added up.
    fn merged(&self, kinds: &[usize]) -> Places {
        let mut all: Places =
            kinds.iter().flat_map(|&kind| &self.places[kind]).filter(|it| it.1 > 0).copied().collect();
        all.sort_by_key(|&(node, _)| node);
        all.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|it| it.1).sum())).collect()
    }

    fn demand(&self, kind: usize) -> &'a Demand {
        &self.kinds.all[kind].signature.demand
    }
}
