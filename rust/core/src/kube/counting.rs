//! Counts of pods by topology domain, and the filters that PodTopologySpread and InterPodAffinity make of them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::pods::{Class, Location, PodFacts, PodIndex, Term};
use super::rows::{Rows, look_up};
use super::selectors::{NodeSelector, PodSelector, Toleration};
use super::{affinity, spread};
use crate::nodes::NodeSet;
use crate::prelude::*;

/// What a tally has for the nodes without its label, if those must be told from the nodes without pods.
pub(super) const UNLABELLED: i32 = -1;

/// Which pods are counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// Those that match all of these selectors, of which there is at least one.
    Selected(Arc<[PodSelector]>),
    /// Those that have this term, as many times as they have it.
    Carrying(Arc<Term>),
}

impl Source {
    pub fn times(&self, pods: &PodIndex, facts: &PodFacts) -> i32 {
        match self {
            Self::Selected(selectors) => selectors.iter().all(|selector| pods.selects(selector, facts)).into(),
            Self::Carrying(term) => facts.terms.iter().filter(|&it| it == term).count() as i32,
        }
    }

    pub fn classes<'a>(&self, pods: &'a PodIndex) -> SmallVec<[&'a Class; 4]> {
        match self {
            Self::Selected(all) => pods.candidates(&all[0]).filter(|it| self.times(pods, &it.facts) > 0).collect(),
            Self::Carrying(term) => pods.carrying(term).collect(),
        }
    }
}

/// The nodes whose pods count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Eligibility {
    pub keys: Vec<Name>,
    pub selectors: Vec<NodeSelector>,
    pub tolerations: Option<Vec<Toleration>>,
}

impl Eligibility {
    /// The eligible nodes, or `None` if all are.
    fn nodes(&self, state: &State) -> Option<NodeSet> {
        let index = &state.kube.nodes;
        (*self != Self::default()).then(|| {
            let mut nodes = index.all().clone();
            self.keys.iter().for_each(|key| index.keep_labelled(key, &mut nodes));
            self.selectors.iter().for_each(|terms| nodes.keep_only(&index.matching_any(&state.nodes, terms)));
            self.tolerations.iter().for_each(|tolerations| index.keep_tolerated(tolerations, &mut nodes));
            nodes
        })
    }
}

/// What to add up in each domain of a label key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Counter {
    pub key: Name,
    /// Each node with the label is a domain of its own, numbered by its slot plus one.
    pub is_per_node: bool,
    /// The pods to count, each source with its weight.
    pub sources: SmallVec<[(Source, i32); 1]>,
    pub skips_terminating: bool,
    pub eligibility: Eligibility,
    /// The count of a node without the label.
    pub if_unlabelled: i32,
}

impl Counter {
    /// `value` is the label's value, or the node's name if the counter is per node.
    pub fn domain_named(&self, state: &State, value: Option<&Option<Name>>) -> u32 {
        match value {
            Some(Some(name)) if self.is_per_node => state.nodes.find(name).map_or(0, |node| node.index() as u32 + 1),
            Some(Some(value)) => state.kube.nodes.domain_named(&self.key, value),
            _ => 0,
        }
    }
}

/// One counter's counts.
#[derive(Debug)]
pub(super) struct Tally {
    /// The weighted count of each domain. Entry 0 is for the nodes without the label.
    pub counts: Vec<i32>,
    /// How many pods are counted, whatever their weights.
    pub pods: i32,
    eligible: Option<NodeSet>,
}

impl Tally {
    pub fn new(state: &State, counter: &Counter) -> Self {
        let (nodes, domains) = (&state.kube.nodes, state.kube.nodes.domains(&counter.key));
        let size = if counter.is_per_node { nodes.width() + 1 } else { nodes.domain_limit(&counter.key) };
        let mut tally = Self { counts: vec![0; size], pods: 0, eligible: counter.eligibility.nodes(state) };
        tally.counts[0] = counter.if_unlabelled;
        for (source, weight) in &counter.sources {
            for class in source.classes(&state.kube.pods) {
                class.locations().for_each(|location| tally.add(counter, &domains, location, *weight, 1));
            }
        }
        tally
    }

    /// Where in `counts` a pod in this location is counted, if anywhere.
    #[inline]
    pub fn domain_of(&self, counter: &Counter, domains: &[u32], location: Location) -> Option<usize> {
        let domain = domains.get(location.node.index()).map_or(0, |&domain| domain as usize);
        let is_counted = domain != 0
            && !(location.is_terminating && counter.skips_terminating)
            && self.eligible.as_ref().is_none_or(|nodes| nodes.contains(location.node));
        is_counted.then(|| if counter.is_per_node { location.node.index() + 1 } else { domain })
    }

    #[inline]
    fn add(&mut self, counter: &Counter, domains: &[u32], location: Location, weight: i32, pods: i32) {
        if let Some(domain) = self.domain_of(counter, domains, location) {
            (self.counts[domain], self.pods) = (self.counts[domain].saturating_add(weight * pods), self.pods + pods);
        }
    }
}

/// What a node's count must be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Check {
    /// At most `slack` more than that of the emptiest domain, which counts as 0 while there are too few domains.
    Skew { slack: i32, min_domains: usize },
    /// Positive. A pod that matches its own terms may be the first, and then needs only the label.
    Present { matches_itself: bool },
    /// Zero.
    Absent { reason: &'static str },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// One `maxSkew` for each counter. With `needs_all_keys`, a node that lacks any of the keys scores 0.
    Spread {
        max_skews: Vec<i32>,
        needs_all_keys: bool,
    },
    Affinity,
}

/// The program of a plugin that counts pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Counting {
    pub(super) filters: Vec<(Counter, Check)>,
    pub(super) scores: Vec<Counter>,
    pub(super) formula: Formula,
}

impl Counting {
    /// The label key of each counter, and whether it counts per node.
    pub fn keys(&self) -> impl Iterator<Item = (&Name, bool)> {
        self.filters.iter().map(|(counter, _)| counter).chain(&self.scores).map(|it| (&it.key, it.is_per_node))
    }

    /// Each row's score from 0 to 100. Returns false if the plugin skips.
    pub fn score(&self, state: &State, rows: Rows, scores: &mut Vec<f64>) -> bool {
        scores.clear();
        scores.resize(rows.len(), 0.0);
        let counters = || (self.filters.len()..).zip(&self.scores);
        match &self.formula {
            _ if self.scores.is_empty() => false,
            Formula::Spread { max_skews, needs_all_keys } => {
                spread::score(state, rows, counters().zip(max_skews), *needs_all_keys, scores);
                true
            }
            Formula::Affinity => affinity::score(state, rows, counters(), scores),
        }
    }
}

/// The tallies of a program's filters. They follow the pods that a trial moves, rather than count all again.
#[derive(Debug, Default)]
pub struct Tallies {
    /// The clock of the pods and the version of the nodes that the tallies reflect.
    seen: Option<(u64, u64)>,
    tallies: Vec<Tally>,
    /// For each `Check::Skew`, the domains that have an eligible node.
    domains: Vec<Vec<u32>>,
    /// The lowest and the highest count that each check admits.
    bounds: Vec<(i32, i32)>,
}

impl Tallies {
    /// Why a node is refused, given its value for each of `Counting::keys`.
    pub fn refusal_of_domain(&mut self, state: &State, program: &Counting, values: &[Option<Name>]) -> Option<Name> {
        self.refusal(state, program, |place, counter| counter.domain_named(state, values.get(place)))
    }

    pub(super) fn refusal_of_node(&mut self, state: &State, program: &Counting, node: NodeId) -> Option<Name> {
        self.refusal(state, program, |_, it| state.kube.nodes.domains(&it.key).get(node.index()).map_or(0, |&it| it))
    }

    pub(super) fn admitted(&mut self, state: &State, program: &Counting) -> NodeSet {
        self.catch_up(state, program);
        let mut nodes = state.kube.nodes.all().clone();
        for (((counter, check), tally), &(low, high)) in program.filters.iter().zip(&self.tallies).zip(&self.bounds) {
            if tally.pods > 0 || !matches!(check, Check::Absent { .. }) {
                let counts = look_up(&tally.counts, &state.kube.nodes.domains(&counter.key));
                nodes.keep_only(&NodeSet::where_within(&counts, low, high));
            }
        }
        nodes
    }

    /// Each filter's tally, with the highest count that it admits.
    pub(super) fn with_limits(&mut self, state: &State, program: &Counting) -> impl Iterator<Item = (&Tally, i32)> {
        self.catch_up(state, program);
        self.tallies.iter().zip(self.bounds.iter().map(|&(_, highest)| highest))
    }

    fn refusal(&mut self, state: &State, program: &Counting, domain: impl Fn(usize, &Counter) -> u32) -> Option<Name> {
        self.catch_up(state, program);
        program.filters.iter().enumerate().find_map(|(place, (counter, check))| {
            let (count, (low, high)) =
                (self.tallies[place].counts[domain(place, counter) as usize], self.bounds[place]);
            (count < low || count > high).then(|| {
                Name::new_static(match check {
                    Check::Skew { .. } if count == UNLABELLED => spread::MISSING_LABEL,
                    Check::Skew { .. } => spread::SKEWED,
                    Check::Present { .. } => affinity::UNMATCHED,
                    Check::Absent { reason } => reason,
                })
            })
        })
    }

    fn catch_up(&mut self, state: &State, program: &Counting) {
        let (pods, now) = (&state.kube.pods, (state.kube.pods.clock(), state.kube.nodes.version()));
        let seen = self.seen.replace(now).filter(|&(_, version)| version == now.1);
        let Some(moves) = seen.and_then(|(clock, _)| pods.since(clock)) else { return self.recount(state, program) };
        let mut has_changed = false;
        for (facts, location, change) in moves {
            for ((counter, _), tally) in program.filters.iter().zip(&mut self.tallies) {
                for (source, weight) in &counter.sources {
                    if let times @ 1.. = source.times(pods, facts) {
                        tally.add(counter, &state.kube.nodes.domains(&counter.key), location, *weight, times * change);
                        has_changed = true;
                    }
                }
            }
        }
        if has_changed {
            self.set_bounds(program);
        }
    }

    fn recount(&mut self, state: &State, program: &Counting) {
        self.tallies = program.filters.iter().map(|(counter, _)| Tally::new(state, counter)).collect();
        let eligible_domains = |((counter, check), tally): (&(Counter, Check), &Tally)| match check {
            Check::Skew { .. } => {
                let (index, domains) = (&state.kube.nodes, state.kube.nodes.domains(&counter.key));
                let nodes = tally.eligible.as_ref().unwrap_or(index.all()).iter();
                let mut found = distinct_domains(state, &counter.key, nodes.map(|node| domains[node.index()]));
                found.retain(|&domain| domain != 0);
                found
            }
            _ => Vec::new(),
        };
        self.domains = program.filters.iter().zip(&self.tallies).map(eligible_domains).collect();
        self.set_bounds(program);
    }

    fn set_bounds(&mut self, program: &Counting) {
        let checks = || program.filters.iter().map(|(_, check)| check).zip(&self.tallies);
        let is_first = checks().all(|(check, tally)| !matches!(check, Check::Present { .. }) || tally.pods == 0);
        let bounds = checks().zip(&self.domains).map(|((check, tally), domains)| match *check {
            Check::Skew { slack, min_domains } => {
                let least = domains.iter().map(|&domain| tally.counts[domain as usize]).min();
                (0, least.filter(|_| domains.len() >= min_domains).unwrap_or(0).saturating_add(slack))
            }
            Check::Present { matches_itself } => (i32::from(!(matches_itself && is_first)), i32::MAX),
            Check::Absent { .. } => (0, 0),
        });
        self.bounds = bounds.collect();
    }
}

/// The distinct ones among some nodes' domains. It stops once it has seen every domain that there is.
pub(super) fn distinct_domains(state: &State, key: &str, domains: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut is_seen = vec![false; state.kube.nodes.domain_limit(key)];
    let new = domains.filter(|&domain| !std::mem::replace(&mut is_seen[domain as usize], true));
    new.take(state.kube.nodes.domain_count(key)).collect()
}
