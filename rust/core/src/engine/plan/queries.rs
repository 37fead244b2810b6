//! What a plan may ask about where a job could go, and who is in its way.

use rustc_hash::FxHashMap;

use super::draft::Step;
use crate::engine::Engine;
use crate::nodes::NodeSet;
use crate::prelude::*;
use crate::resources::Totals;

impl Engine {
    /// The open nodes that could take a member of the job if they were empty, as far as static filters tell.
    pub fn nodes_for_job(&mut self, host: &mut dyn Host, job: JobId) -> Answer<Vec<NodeId>> {
        self.with_nodes_open(job, |engine| engine.suitable_nodes(host, job))
    }

    fn suitable_nodes(&mut self, host: &mut dyn Host, job: JobId) -> Answer<Vec<NodeId>> {
        let (mut suitable, mut seen) = (NodeSet::default(), Vec::new());
        for ask in self.job(job).asks(&self.state) {
            let required = self.state.asks[ask].options.required_node().cloned();
            if required.is_none() && self.signature(ask).is_some_and(|it| seen.contains(it)) {
                continue;
            }
            let attempt = self.attempt(host, ask)?;
            let nodes = self.ranker.statically_admitted(&self.state, host, &attempt)?;
            let is_allowed = |&node: &NodeId| required.as_ref().is_none_or(|it| *it == self.state.nodes[node].name);
            nodes.iter().filter(is_allowed).for_each(|node| suitable.set(node, true));
            seen.extend(required.is_none().then_some(attempt.signature));
        }
        Ok(self.state.nodes.in_order().into_iter().filter(|&node| suitable.contains(node)).collect())
    }

    /// The jobs that have a member running on the node, or promised room there, by arrival.
    pub fn jobs_on(&self, node: NodeId) -> Vec<JobId> {
        let work = self.state.nodes[node].work.iter().filter(|&&ask| super::jobs::has_room(&self.state.asks[ask]));
        let mut jobs: Vec<_> = work.filter_map(|&ask| self.planning.jobs.of(ask)).collect();
        jobs.sort_unstable_by_key(|&job| self.job(job).past.seniority);
        jobs.dedup();
        jobs
    }

    /// Whether the open nodes together have room for the members that the job needs, once leaving work has left.
    pub fn fits_in_total(&mut self, job: JobId) -> bool {
        self.with_nodes_open(job, |engine| engine.has_room_in_total(job))
    }

    fn has_room_in_total(&self, job: JobId) -> bool {
        let (state, waiting) = (&self.state, self.waiting_members(job));
        let Ok(least) = self.least_to_start(job, &waiting) else { return false };
        let (open, mut wanted) = (state.nodes.open(state.partition_of(waiting[0])), Totals::default());
        waiting.iter().for_each(|&ask| wanted.add(&state.asks[ask].demand.needs, 1));
        // These nodes have more room for the job than their ledgers show: what is being released, and its own hold.
        let mut vacated = FxHashMap::default();
        let own = waiting.iter().filter_map(|&ask| Some((state.asks[ask].node()?, Some(ask))));
        for (node, held) in state.nodes.releasing().iter().map(|node| (node, None)).chain(own) {
            let ledger = vacated.entry(node).or_insert_with(|| state.ledger_without(node, &[LedgerState::Releasing]));
            held.into_iter().for_each(|ask| state.add_to(ledger, ask, -1));
        }
        vacated.retain(|&node, _| open.contains(node));
        wanted.iter().all(|(resource, _)| {
            let needs = |&ask: &AskId| i128::from(state.asks[ask].demand.needs.or_zero(resource));
            let mut amounts: Vec<_> = waiting.iter().map(needs).collect();
            amounts.sort_unstable();
            let room = |node| i128::from(state.nodes.room().get(resource, node).max(0));
            let gains = vacated.iter().map(|(&node, ledger)| i128::from(ledger.room(resource).max(0)) - room(node));
            amounts.iter().take(least.total as usize).sum::<i128>() <= open.iter().map(room).chain(gains).sum()
        })
    }

    /// The nodes on which the running plan has kept room for the job's return, in the order of its members.
    pub fn moving_to(&self, job: JobId) -> Vec<NodeId> {
        let seniority = self.job(job).past.seniority;
        let kept = self.planning.draft.steps.iter().rev().find_map(|step| match step {
            Step::Moved(moved, kept) if *moved == seniority => Some(kept),
            _ => None,
        });
        kept.iter().flat_map(|kept| &kept.places).map(|place| place.node).collect()
    }
}
