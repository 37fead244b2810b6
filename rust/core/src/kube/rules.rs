//! The required affinity, anti-affinity and spread of a program, as the search for a gang's layout reads them.

use std::borrow::Cow;

use super::counting::{Check, Counter, Tally};
use super::program::Program;
use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    /// The domain must have a counted pod, unless this is the first.
    Affinity,
    /// The domain must have no counted pod.
    AntiAffinity,
    /// The domain must not have many more counted pods than the emptiest.
    Spread,
}

/// One filter that counts pods by domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub relation: Relation,
    counter: Counter,
}

impl Program {
    pub(crate) fn rules(&self) -> impl Iterator<Item = Rule> {
        let filters = if let Self::Counting(counting) = self { &counting.filters[..] } else { &[] };
        filters.iter().map(|(counter, check)| {
            let relation = match check {
                Check::Present { .. } => Relation::Affinity,
                Check::Absent { .. } => Relation::AntiAffinity,
                Check::Skew { .. } => Relation::Spread,
            };
            Rule { relation, counter: counter.clone() }
        })
    }
}

impl Rule {
    /// Whether the ask is counted once it is placed.
    pub fn counts(&self, state: &State, ask: AskId) -> bool {
        let pods = &state.kube.pods;
        pods.facts_of(ask).is_some_and(|facts| self.counter.sources.iter().any(|(it, _)| it.times(pods, facts) > 0))
    }

    pub fn counts_a_placed_pod(&self, state: &State) -> bool {
        Tally::new(state, &self.counter).pods > 0
    }

    pub fn key(&self) -> &Name {
        &self.counter.key
    }

    /// Each node's domain, by slot. It is 0 for a node without the label.
    pub fn domains<'a>(&self, state: &'a State) -> Cow<'a, [u32]> {
        state.kube.nodes.domains(self.key())
    }

    /// Whether each node is a domain of its own.
    pub fn is_per_node(&self, state: &State) -> bool {
        state.kube.nodes.domain_count(self.key()) == state.kube.nodes.count()
    }
}
