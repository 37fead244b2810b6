//! Choosing victims. A policy says who may be taken and in what order; the planner tries it and changes nothing.

mod guarantees;
mod yunikorn;

use crate::arena::{AskId, NodeId};
use crate::config::Preemption;
use crate::host::{Answer, Host};
use crate::nodes::Ledger;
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

    /// Victims for an ask that its queue's headroom or, if `nodes_tried`, the nodes hold back.
    pub fn for_queue(&mut self, nodes_tried: bool) -> Answer<Option<Eviction>> {
        match self.state.switches.preemption {
            Preemption::None => Ok(None),
            Preemption::Yunikorn => self.yunikorn(nodes_tried),
        }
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

/// Take work off a copy of its node's ledger. That is cheaper than a transaction where no hook needs to see it.
fn lift_from(ledger: &mut Ledger, state: &State, victim: AskId, times: i64) {
    let victim = &state.asks[victim];
    victim.placement.iter().for_each(|place| ledger.add(&victim.demand, &place.devices, place.hold, -times));
}
