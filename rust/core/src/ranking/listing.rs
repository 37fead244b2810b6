//! Filters and scores over a list of nodes, for callers that need every node that passes and not only the best.

use super::attempt::{Phase, PluginMask};
use super::evaluate::{Candidates, Evaluator};
use super::{Attempt, Ranker, RetryOn};
use crate::prelude::*;

/// The nodes that pass, each with its points, and what would have to change for any other to pass.
pub struct Listing<'a> {
    candidates: &'a Candidates,
    pub retry_on: RetryOn,
}

impl Listing<'_> {
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> + '_ {
        self.candidates.iter()
    }
}

impl Ranker {
    /// Those of these nodes that are open, have room and pass every filter.
    pub fn list(
        &mut self,
        state: &State,
        host: &mut dyn Host,
        attempt: &Attempt,
        among: &[NodeId],
    ) -> Answer<Listing<'_>> {
        self.list_with(state, host, attempt, |evaluator, candidates| {
            evaluator.run_among(among, candidates)?;
            evaluator.run(attempt.uncached, candidates)
        })
    }

    /// Those of these nodes that the static filters admit, however full they are. They get no points.
    pub fn list_if_emptied(
        &mut self,
        state: &State,
        host: &mut dyn Host,
        attempt: &Attempt,
        among: &[NodeId],
    ) -> Answer<Listing<'_>> {
        let mut filters: PluginMask = attempt.cached.filters.union(attempt.uncached.filters);
        for position in filters.filter(|&it| !state.pipeline.plugin(attempt.plugin(state, it)).is_static) {
            filters.remove(position);
        }
        self.list_with(state, host, attempt, |evaluator, candidates| {
            candidates.nodes.extend(among);
            evaluator.run(Phase { filters, ..Phase::default() }, candidates)
        })
    }

    fn list_with(
        &mut self,
        state: &State,
        host: &mut dyn Host,
        attempt: &Attempt,
        evaluate: impl FnOnce(&mut Evaluator, &mut Candidates) -> Answer<()>,
    ) -> Answer<Listing<'_>> {
        let (max_tables, plain) = (self.capacity(state), self.full_scan);
        let Self { answers, simd, candidates, .. } = self;
        candidates.clear();
        if attempt.refusal.is_none() {
            evaluate(&mut Evaluator { state, host, attempt, answers, simd, max_tables, plain }, candidates)?;
        }
        let retry_on = candidates.retry_on(attempt.refusal.as_ref().map_or(RetryOn::Room, |it| it.retry_on));
        Ok(Listing { candidates, retry_on })
    }
}
