//! Room promised to pending asks: pipelined on work that is leaving, or held as work ends.

use std::collections::BTreeMap;

use super::Engine;
use super::cycle::Attempt;
use super::timers::Timer;
use super::waking::NodeChange;
use crate::arena::{AppId, AskId, NodeId, PartitionId, Sidecar};
use crate::ask::{Hold, Placement};
use crate::backlog::Watch;
use crate::host::{Answer, Host};
use crate::output::EventKind;
use crate::placer::{Layout, expected_start};
use crate::ranking::Lack;
use crate::time::Time;
use crate::transaction::Transaction;

/// A hold that has come to nothing moves on after this long, and after twice as long each further time.
const FIRST_HOLD_LASTS: i64 = 600;
const MOST_DOUBLINGS: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Claimant {
    Ask(AskId),
    Gang(AppId),
}

#[derive(Debug)]
struct Claim {
    hold: Hold,
    asks: Vec<AskId>,
    /// For held room: when each node is expected to have it free.
    starts: BTreeMap<NodeId, Time>,
}

#[derive(Debug, Default)]
pub(super) struct Claims {
    claims: BTreeMap<Claimant, Claim>,
    held_nodes: Sidecar<PartitionId, BTreeMap<NodeId, Claimant>>,
}

impl Claims {
    pub fn held_nodes(&self, partition: PartitionId) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.held_nodes.get(partition).map(BTreeMap::keys).unwrap_or_default().copied()
    }

    /// When the work that room is held for on this node is expected to start.
    pub fn start_on(&self, partition: PartitionId, node: NodeId) -> Option<Time> {
        self.claims[self.held_nodes.get(partition)?.get(&node)?].starts.values().max().copied()
    }
}

impl Engine {
    fn claimant(&self, ask: AskId) -> Option<Claimant> {
        let claims = Some(&self.claims.claims).filter(|claims| !claims.is_empty())?;
        let candidates = [Claimant::Ask(ask), Claimant::Gang(self.state.asks[ask].owner())];
        candidates.into_iter().find(|claimant| claims.contains_key(claimant))
    }

    /// The kind of claim that the ask or its gang has.
    pub(super) fn claim_of(&self, ask: AskId) -> Option<Hold> {
        self.claimant(ask).map(|claimant| self.claims.claims[&claimant].hold)
    }

    pub(super) fn claimed_with(&self, ask: AskId) -> Vec<AskId> {
        self.claimant(ask).map(|claimant| self.claims.claims[&claimant].asks.clone()).unwrap_or_default()
    }

    pub(super) fn claim(&mut self, layout: Layout, hold: Hold) -> Attempt {
        let asks: Vec<_> = layout.iter().map(|&(ask, _)| ask).collect();
        let (lead, app) = (asks[0], self.state.asks[asks[0]].owner());
        self.drop_claims(lead);
        let claimant = if self.awaits_gang(lead) { Claimant::Gang(app) } else { Claimant::Ask(lead) };
        let mut starts = BTreeMap::new();
        for (ask, placement) in layout {
            self.report_ask(EventKind::NodeReserved, ask, Some(placement.node), None);
            starts.extend((hold == Hold::Reserved).then_some((placement.node, Time::ZERO)));
            self.book(ask, Placement { hold, ..placement });
        }
        for (&node, start) in &mut starts {
            *start = expected_start(&self.state, node);
            self.claims.held_nodes.entry(self.state.nodes[node].partition).insert(node, claimant);
            self.backfill.node_changed(node);
        }
        if let Some(&start) = starts.values().max() {
            let doublings = self.history(lead).map_or(0, |history| history.expired_holds).min(MOST_DOUBLINGS);
            self.timers.set(Timer::Hold(claimant), start + Time::seconds(FIRST_HOLD_LASTS << doublings));
        }
        self.claims.claims.insert(claimant, Claim { hold, asks, starts });
        self.take_slot(app);
        self.refile_claimant(claimant);
        Attempt::Decided
    }

    /// Give up the claim that the ask or its gang has, if any.
    pub(super) fn drop_claims(&mut self, ask: AskId) {
        let Some((claimant, claim)) = self.claimant(ask).and_then(|it| self.claims.claims.remove_entry(&it)) else {
            return;
        };
        let partition = self.state.partition_of(ask);
        for ask in claim.asks {
            let node = self.state.unbook(ask).node;
            if claim.hold == Hold::Reserved {
                self.claims.held_nodes.entry(partition).remove(&node);
            }
            self.report_ask(EventKind::NodeUnreserved, ask, Some(node), None);
            self.node_changed(node, NodeChange::Emptier);
            self.refunded(ask);
        }
        self.timers.clear(Timer::Hold(claimant));
        self.wake(Watch::HoldEnded);
        self.refile_claimant(claimant);
    }

    pub(super) fn expire_hold(&mut self, claimant: Claimant) {
        let Claim { asks, starts, .. } = &self.claims.claims[&claimant];
        let (asks, nodes): (_, std::sync::Arc<[_]>) = (asks.clone(), starts.keys().copied().collect());
        for &ask in &asks {
            let history = self.history_mut(ask);
            (history.expired_holds, history.avoid) = (history.expired_holds + 1, nodes.clone());
        }
        self.drop_claims(asks[0]);
    }

    /// Work has come or gone on a node that has claims on it.
    pub(super) fn claimed_node_changed(&mut self, node: NodeId) {
        for &ask in
            self.state.nodes[node].work.iter().filter(|&&it| self.state.asks[it].hold().is_some_and(Hold::is_claim))
        {
            self.backlogs.iter_mut().for_each(|backlog| backlog.wake_ask(&self.state, ask));
        }
        let held_by = self.claims.held_nodes.get(self.state.nodes[node].partition).and_then(|held| held.get(&node));
        if let Some(claim) = held_by.and_then(|claimant| self.claims.claims.get_mut(claimant)) {
            claim.starts.insert(node, expected_start(&self.state, node));
            self.backfill.node_changed(node);
        }
    }

    pub(super) fn drop_claims_on(&mut self, node: NodeId, gives_way: impl Fn(&crate::ask::Ask) -> bool) {
        for ask in self.state.by_arrival(&self.state.nodes[node].work) {
            if self.state.asks[ask].hold().is_some_and(Hold::is_claim) && gives_way(&self.state.asks[ask]) {
                self.drop_claims(ask);
            }
        }
    }

    /// Whether waiting can still bring these claimed asks their room. The last try to start them met with `lack`.
    pub(super) fn claims_can_be_met(&mut self, host: &mut dyn Host, claimed: &[AskId], lack: Lack) -> Answer<bool> {
        if self.claim_of(claimed[0]) == Some(Hold::Reserved) {
            // Room that is free, and yet refused, is not worth holding.
            let is_due = |&ask: &AskId| {
                self.state.asks[ask].node().is_some_and(|node| {
                    self.state.ledger_without(node, &[Hold::Reserved]).fits(&self.state.asks[ask].demand)
                })
            };
            return Ok(lack == Lack::Room || claimed.len() > 1 || !claimed.iter().all(is_due));
        }
        let plans = claimed.iter().map(|&ask| self.plan(host, ask)).collect::<Answer<Vec<_>>>()?;
        let mut trial = Transaction::new(&mut self.state);
        let places: Vec<_> = claimed.iter().map(|&ask| trial.lift(ask)).collect();
        let mut anything_leaves =
            trial.queues[trial.partitions[trial.partition_of(claimed[0])].root].preempted.iter().next().is_some();
        for (plan, place) in plans.iter().zip(places) {
            anything_leaves |= trial.nodes[place.node].ledger.leaving > 0;
            trial.work_on(place.node, Hold::Releasing).into_iter().for_each(|leaving| drop(trial.lift(leaving)));
            if !trial.nodes[place.node].ledger.fits(&plan.signature.demand)
                || plan.objection(&trial, host, place.node)?.is_some()
            {
                return Ok(false);
            }
            trial.book(plan.ask, Placement { hold: Hold::Allocated, ..place });
        }
        Ok(anything_leaves)
    }

    fn refile_claimant(&mut self, claimant: Claimant) {
        match claimant {
            Claimant::Ask(ask) => self.refile(ask),
            Claimant::Gang(app) => self.pending_of(app).into_iter().for_each(|ask| self.refile(ask)),
        }
    }
}
