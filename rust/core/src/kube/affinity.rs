//! InterPodAffinity.

use std::sync::Arc;

use multiversion::multiversion;

use super::counting::{Check, Counter, Counting, Formula, Source, Tally, UNLABELLED};
use super::pods::Term;
use super::rows::{Rows, extremes};
use crate::prelude::*;

pub(super) const UNMATCHED: &str = "node(s) didn't match pod affinity rules";
const OWN_ANTI: &str = "node(s) didn't match pod anti-affinity rules";
const EXISTING_ANTI: &str = "node(s) didn't satisfy existing pods anti-affinity rules";

impl Counting {
    /// The program for a pod's own terms and for those that select it, or `None` if there are none.
    ///
    /// `hard_weight` is what another pod's required affinity scores. With `needs_own_preference`, other pods' terms
    /// score only for a pod that has preferred terms itself.
    pub fn affinity(state: &State, ask: AskId, hard_weight: i32, needs_own_preference: bool) -> Option<Self> {
        let (pods, facts) = (&state.kube.pods, state.kube.pods.facts_of(ask)?);
        let (own, others) = (&facts.terms, pods.terms_selecting(facts));
        if own.is_empty() && others.is_empty() {
            return None;
        }
        let selected = |term: &Arc<Term>| Source::Selected(Arc::new([term.pods.clone()]));
        let carrying = |term: &Arc<Term>| Source::Carrying(term.clone());
        let weigh =
            |term: &Term| if term.is_anti { -term.weight.unwrap_or(0) } else { term.weight.unwrap_or(hard_weight) };
        let repels = |term: &&Arc<Term>| term.is_anti && term.weight.is_none();

        let needed = || own.iter().filter(|term| !term.is_anti && term.weight.is_none());
        // Only a pod that matches all of these terms satisfies any of them.
        let wanted: Arc<[_]> = needed().map(|term| term.pods.clone()).collect();
        let present = Check::Present { matches_itself: wanted.iter().all(|selector| pods.selects(selector, facts)) };
        let required = needed().map(|term| Counter {
            key: term.topology_key.clone(),
            sources: [(Source::Selected(wanted.clone()), 1)].into(),
            if_unlabelled: UNLABELLED,
            ..Counter::default()
        });
        let own_anti = by_key(own.iter().filter(repels).map(|term| (term, selected(term), 1)));
        let existing_anti = by_key(others.iter().copied().filter(repels).map(|term| (term, carrying(term), 1)));
        let filters = (required.map(|counter| (counter, present.clone())))
            .chain(own_anti.into_iter().map(|counter| (counter, Check::Absent { reason: OWN_ANTI })))
            .chain(existing_anti.into_iter().map(|counter| (counter, Check::Absent { reason: EXISTING_ANTI })));

        let preferred = own.iter().filter(|term| term.weight.is_some());
        let heeds_others = !needs_own_preference || preferred.clone().next().is_some();
        let of_others = others.iter().filter(|term| heeds_others && weigh(term) != 0);
        let scored = (preferred.map(|term| (term, selected(term), weigh(term))))
            .chain(of_others.map(|&term| (term, carrying(term), weigh(term))));
        Some(Self { filters: filters.collect(), scores: by_key(scored), formula: Formula::Affinity })
    }
}

/// One counter for each topology key, which adds up the weighted pods of that key's terms.
fn by_key<'a>(sources: impl Iterator<Item = (&'a Arc<Term>, Source, i32)>) -> Vec<Counter> {
    let mut counters = Vec::<Counter>::new();
    for (term, source, weight) in sources {
        match counters.iter_mut().find(|counter| counter.key == term.topology_key) {
            Some(counter) => counter.sources.push((source, weight)),
            None => counters.push(Counter {
                key: term.topology_key.clone(),
                sources: [(source, weight)].into(),
                ..Counter::default()
            }),
        }
    }
    counters
}

/// `scores` starts as zeros. Returns false if no term counts any pod.
pub(super) fn score<'a>(
    state: &State,
    rows: Rows,
    counters: impl Iterator<Item = (usize, &'a Counter)>,
    scores: &mut [f64],
) -> bool {
    let mut has_pods = false;
    for (place, counter) in counters {
        let tally = Tally::new(state, counter);
        if tally.pods > 0 {
            add(&rows.counts(counter, &rows.domains(state, counter, place), &tally.counts), scores);
            has_pods = true;
        }
    }
    if has_pods {
        let taking_part = rows.taking_part();
        normalize(extremes(scores, &taking_part), &taking_part, scores);
    }
    has_pods
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn add(counts: &[i32], sums: &mut [f64]) {
    sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += f64::from(count));
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn normalize(range: (f64, f64), taking_part: &[bool], sums: &mut [f64]) {
    let (least, span) = (range.0, (range.1 - range.0).max(1.0));
    for (sum, &takes_part) in sums.iter_mut().zip(taking_part) {
        *sum = if takes_part { (100.0 * ((*sum - least) / span)).floor() } else { 0.0 };
    }
}
