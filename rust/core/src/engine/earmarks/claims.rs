//! An earmark keeps its volumes and devices, but not against an ask of higher priority that needs them.

use crate::claims::Claims;
use crate::engine::Engine;
use crate::prelude::*;
use crate::transaction::Transaction;

impl Engine {
    /// Take from earmarks of lower priority the claims that may have blocked this ask. Returns whether there were any.
    ///
    /// Each keeps its room, and chooses its claims again when it starts.
    pub(crate) fn take_earmarked_claims(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<bool> {
        let state = &self.state;
        if !state.claims.has_assumed() || !self.signature(ask).is_some_and(|signature| signature.has_claims(state)) {
            return Ok(false);
        }
        let gives_way = |&other: &AskId| {
            state.asks[other].options.priority < state.asks[ask].options.priority
                && (state.asks[other].app != state.asks[ask].app || state.app_of(ask).gang.is_none())
                && state.asks[other].placement.as_ref().is_some_and(|it| it.claims.pools().next().is_some())
                && (state.leaf_of(other) == state.leaf_of(ask) || self.may_preempt(ask))
        };
        let holders: Vec<_> = self.earmarks.all().flatten().copied().filter(gives_way).collect();
        // A gang may lack a device although each member alone could have one.
        if holders.is_empty() || !(self.awaits_gang(ask) || self.gains_a_node_from(host, ask, &holders)?) {
            return Ok(false);
        }
        for holder in holders {
            let placement = self.state.asks[holder].placement.clone().expect("an earmarked ask has a place");
            self.remove_from_node(holder);
            self.add_to_node(holder, Placement { claims: Claims::default(), ..placement });
        }
        Ok(true)
    }

    /// Whether the filters refuse the ask some node only because of these earmarks' claims.
    fn gains_a_node_from(&mut self, host: &mut dyn Host, ask: AskId, holders: &[AskId]) -> Answer<bool> {
        let attempt = self.attempt(host, ask)?;
        let placements = holders.iter().filter_map(|&holder| self.state.asks[holder].placement.as_ref());
        let readers = self.state.claims.readers_of(placements.flat_map(|placement| placement.claims.pools()));
        let mut refusing = Vec::new();
        for node in readers.iter().filter(|&node| self.state.nodes.get(node).is_some()) {
            refusing.extend(attempt.refusal_of(&self.state, host, node)?.map(|_| node));
        }
        let mut trial = Transaction::new(&mut self.state);
        for &holder in holders {
            let placement = trial.remove_from_node(holder);
            trial.add_to_node(holder, Placement { claims: Claims::default(), ..placement });
        }
        for node in refusing {
            if attempt.refusal_of(&trial, host, node)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
