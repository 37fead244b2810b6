//! PodTopologySpread.

use std::sync::Arc;

use multiversion::multiversion;
use smallvec::SmallVec;

use super::counting::{Check, Counter, Counting, Eligibility, Formula, Source, Tally, UNLABELLED, distinct_domains};
use super::rows::{Rows, extremes};
use super::selectors::{Labels, NodeSelector, PodSelector, Selector, Toleration};
use crate::prelude::*;

pub(super) const SKEWED: &str = "node(s) didn't match pod topology spread constraints";
pub(super) const MISSING_LABEL: &str = "node(s) didn't match pod topology spread constraints (missing required label)";

const HOSTNAME: &str = "kubernetes.io/hostname";

pub struct Constraint {
    pub topology_key: Name,
    pub selector: Option<Selector>,
    pub max_skew: i32,
    pub min_domains: usize,
    /// `DoNotSchedule`, as opposed to `ScheduleAnyway`.
    pub is_hard: bool,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

/// What constraints read of their own pod.
pub struct SpreadPod {
    pub namespace: Name,
    pub labels: Labels,
    /// Its `nodeSelector` and its required node affinity.
    pub node_selectors: Vec<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

impl Counting {
    /// With `allow_missing`, as under kube-scheduler's own defaults, a node need not have every soft constraint's key.
    pub fn spread(pod: &SpreadPod, constraints: &[Constraint], allow_missing: bool) -> Self {
        let of_kind = |is_hard: bool| constraints.iter().filter(move |it| it.is_hard == is_hard);
        let counter = |it: &Constraint| {
            let is_per_node = !it.is_hard && it.topology_key == HOSTNAME;
            let needed = of_kind(it.is_hard).filter(|_| it.is_hard || !allow_missing);
            let eligibility = (!is_per_node).then(|| Eligibility {
                keys: needed.map(|other| other.topology_key.clone()).filter(|key| *key != it.topology_key).collect(),
                selectors: if it.honors_node_affinity { pod.node_selectors.clone() } else { Vec::new() },
                tolerations: it.honors_taints.then(|| pod.tolerations.clone()),
            });
            // An empty selector counts no pod, though it matches all.
            let pods = PodSelector::within(pod.namespace.clone(), it.selector.clone().filter(|it| !it.is_empty()));
            Counter {
                key: it.topology_key.clone(),
                is_per_node,
                sources: [(Source::Selected(Arc::new([pods])), 1)].into(),
                skips_terminating: true,
                eligibility: eligibility.unwrap_or_default(),
                if_unlabelled: UNLABELLED,
            }
        };
        let check = |it: &Constraint| {
            let selects_itself = it.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels));
            Check::Skew { slack: it.max_skew - i32::from(selects_itself), min_domains: it.min_domains }
        };
        let max_skews = of_kind(false).map(|it| it.max_skew).collect();
        Self {
            filters: of_kind(true).map(|it| (counter(it), check(it))).collect(),
            scores: of_kind(false).map(counter).collect(),
            formula: Formula::Spread { max_skews, needs_all_keys: !allow_missing },
        }
    }
}

/// `scores` starts as zeros.
pub(super) fn score<'a>(
    state: &State,
    rows: Rows,
    counters: impl Iterator<Item = ((usize, &'a Counter), &'a i32)>,
    needs_all_keys: bool,
    scores: &mut [f64],
) {
    let with_domains = counters.map(|((place, counter), &skew)| (counter, skew, rows.domains(state, counter, place)));
    let (counters, mut counted): (SmallVec<[_; 2]>, _) = (with_domains.collect(), rows.taking_part());
    for (_, _, domains) in counters.iter().filter(|_| needs_all_keys) {
        counted.to_mut().iter_mut().zip(&**domains).for_each(|(counted, &domain)| *counted &= domain != 0);
    }
    for (counter, max_skew, domains) in &counters {
        let size = if counter.is_per_node {
            counted.iter().map(|&counted| u32::from(counted)).sum::<u32>() as usize
        } else {
            let of_counted = domains.iter().zip(&*counted).filter(|&(_, &counted)| counted).map(|(&it, _)| it);
            let (found, blank) =
                (distinct_domains(state, &counter.key, of_counted), state.kube.nodes.domain_named(&counter.key, ""));
            // kube-scheduler takes a missing label for an empty one here.
            found.len() - usize::from(blank != 0 && found.contains(&blank) && found.contains(&0))
        };
        let counts = rows.counts(counter, domains, &Tally::new(state, counter).counts);
        add_costs(&counts, ((size + 2) as f64).ln(), f64::from(max_skew - 1), scores);
    }
    let (least, most) = extremes(scores, &counted);
    normalize(((least + 0.5).floor(), (most + 0.5).floor()), &counted, scores);
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn add_costs(counts: &[i32], per_pod: f64, per_node: f64, costs: &mut [f64]) {
    for (cost, &count) in costs.iter_mut().zip(counts) {
        *cost += if count == UNLABELLED { 0.0 } else { f64::from(count) * per_pod + per_node };
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn normalize(range: (f64, f64), counted: &[bool], costs: &mut [f64]) {
    let (least, most) = range;
    for (cost, &counted) in costs.iter_mut().zip(counted) {
        let score = if most > 0.0 { (100.0 * (most + least - (*cost + 0.5).floor()) / most).floor() } else { 100.0 };
        *cost = if counted { score } else { 0.0 };
    }
}
