//! Choosing victims. A policy says who may be taken and in what order; the planner tries it and changes nothing.

mod guarantees;
mod rules;
mod search;
mod sparing;
mod yunikorn;

pub use rules::Rules;
pub use sparing::{Proposal, propose, refine};

use crate::arena::{AskId, NodeId};
use crate::host::{Answer, Host};
use crate::ranking::Plan;
use crate::state::State;
use crate::transaction::Transaction;

#[derive(Debug)]
pub struct Eviction {
    /// Where the ask will go.
    pub node: NodeId,
    pub victims: Vec<AskId>,
}

pub struct Planner<'a> {
    state: &'a mut State,
    host: &'a mut dyn Host,
    plan: &'a Plan,
}

impl<'a> Planner<'a> {
    pub fn new(state: &'a mut State, host: &'a mut dyn Host, plan: &'a Plan) -> Self {
        Self { state, host, plan }
    }

    /// Sort by the plugins' order, then by the policy's `key`, then newest first.
    fn sort_victims<K: Ord>(&mut self, victims: &mut Vec<AskId>, key: impl Fn(&crate::ask::Ask) -> K) -> Answer<()> {
        let (state, mut keyed) = (&*self.state, Vec::with_capacity(victims.len()));
        for id in victims.drain(..) {
            let rank =
                if state.pipeline.orders_victims { self.host.order_victim(state, self.plan.ask, id)? } else { None };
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
                && trial.nodes[node].ledger.fits(&self.plan.signature.demand)
                && self.plan.objection(&trial, self.host, node)?.is_none()
            {
                return Ok(Some(count));
            }
            if let Some(&victim) = victims.get(count) {
                trial.lift(victim);
            }
        }
        Ok(None)
    }
}
