//! Choosing victims. A policy says who may be taken and in what order; the planner tries it and changes nothing.

mod guarantees;
mod reprieve;
mod rules;
mod search;
mod yunikorn;

pub use reprieve::{PreemptionPlan, propose, refine};
pub use rules::Rules;

use crate::arena::{AskId, NodeId};
use crate::host::{Answer, Host};
use crate::ranking::Attempt;
use crate::state::State;
use crate::transaction::Transaction;

#[derive(Debug)]
pub struct Eviction {
    /// Where the ask will go.
    pub node: NodeId,
    pub victims: Vec<AskId>,
}

pub struct YunikornPreemptor<'a> {
    state: &'a mut State,
    host: &'a mut dyn Host,
    attempt: &'a Attempt,
}

impl<'a> YunikornPreemptor<'a> {
    pub fn new(state: &'a mut State, host: &'a mut dyn Host, attempt: &'a Attempt) -> Self {
        Self { state, host, attempt }
    }

    /// Sort by the plugins' order, then by the policy's `key`, then newest first.
    fn sort_victims<K: Ord>(&mut self, victims: &mut Vec<AskId>, key: impl Fn(&crate::ask::Ask) -> K) -> Answer<()> {
        let (state, mut keyed) = (&*self.state, Vec::with_capacity(victims.len()));
        for id in victims.drain(..) {
            let rank =
                if state.pipeline.orders_victims { self.host.order_victim(state, self.attempt.ask, id)? } else { None };
            let victim = &state.asks[id];
            keyed.push((rank, key(victim), std::cmp::Reverse((victim.created, victim.arrival)), id));
        }
        keyed.sort_unstable();
        victims.extend(keyed.into_iter().map(|(_, _, _, id)| id));
        Ok(())
    }

    /// The shortest prefix of `victims`, of `at_least`, whose leaving lets the ask fit and pass every filter.
    fn shortest_prefix(&mut self, node: NodeId, victims: &[AskId], at_least: usize) -> Answer<Option<usize>> {
        let mut trial = Transaction::new(self.state);
        for count in 0..=victims.len() {
            if count >= at_least
                && trial.nodes[node].ledger.fits(&self.attempt.signature.demand)
                && self.attempt.objection(&trial, self.host, node)?.is_none()
            {
                return Ok(Some(count));
            }
            if let Some(&victim) = victims.get(count) {
                trial.remove_from_node(victim);
            }
        }
        Ok(None)
    }
}
