//! Room promised to pending asks: pipelined on work that is leaving, or held as work ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Engine;
use super::cycle::Attempt;
use super::timers::Timer;
use super::waking::NodeChange;
use crate::app::AppState;
use crate::arena::{AppId, AskId, NodeId, PartitionId, Sidecar};
use crate::ask::{Ask, Hold, Placement};
use crate::backlog::Watch;
use crate::host::{Answer, Host};
use crate::output::EventKind;
use crate::placer::{Layout, expected_start, held_room_is_free};
use crate::ranking::{Lack, Plan};
use crate::time::Time;
use crate::transaction::Transaction;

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
    /// `Claims::openings` when it was made.
    openings: u64,
}

/// What a failed try to start a group met with.
pub(super) struct Setback {
    pub lack: Lack,
    pub quota: bool,
    /// The claimed nodes on which there was room, but the last word was no.
    pub refused_on: Vec<NodeId>,
}

#[derive(Debug, Default)]
pub(super) struct Claims {
    claims: BTreeMap<Claimant, Claim>,
    held_nodes: Sidecar<PartitionId, BTreeMap<NodeId, Claimant>>,
    /// Whose claims have come to nothing in this call of `schedule`.
    pub lapsed: BTreeSet<Claimant>,
    /// The holds that have had their time.
    pub overdue: Vec<Claimant>,
    /// How often any node has gained room or been changed.
    pub openings: u64,
}

impl Claims {
    /// The asks of each claim.
    pub fn all(&self) -> impl Iterator<Item = &[AskId]> {
        self.claims.values().map(|claim| &claim.asks[..])
    }

    pub fn asks_of(&self, claimant: Claimant) -> &[AskId] {
        &self.claims[&claimant].asks
    }

    pub fn room_has_opened_since(&self, claimant: Claimant) -> bool {
        self.claims[&claimant].openings != self.openings
    }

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
        let candidates = [Claimant::Ask(ask), Claimant::Gang(self.state.asks[ask].owner())];
        candidates.into_iter().find(|claimant| self.claims.claims.contains_key(claimant))
    }

    /// The kind of claim that the ask or its gang has.
    #[inline]
    pub(super) fn claim_of(&self, ask: AskId) -> Option<Hold> {
        let claims = Some(&self.claims.claims).filter(|claims| !claims.is_empty())?;
        self.claimant(ask).map(|claimant| claims[&claimant].hold)
    }

    pub(super) fn claimed_with(&self, ask: AskId) -> Vec<AskId> {
        self.claimant(ask).map(|claimant| self.claims.asks_of(claimant).to_vec()).unwrap_or_default()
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
            self.timers.set(Timer::Hold(claimant), start + self.patience_of(lead));
        }
        self.claims.claims.insert(claimant, Claim { hold, asks, starts, openings: self.claims.openings });
        self.claim_slots(app, true);
        // An ask that outranks this one may take over its claim.
        self.victims_changed = true;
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
                self.backfill.node_changed(node);
            }
            self.report_ask(EventKind::NodeUnreserved, ask, Some(node), None);
            self.node_changed(node, NodeChange::Emptier);
            self.refunded(ask);
        }
        self.timers.clear(Timer::Hold(claimant));
        self.claims.overdue.retain(|&other| other != claimant);
        self.claim_slots(self.state.asks[ask].owner(), false);
        self.wake(Watch::HoldEnded);
        self.wake(Watch::Anything);
        self.backfill.retry_the_hindered();
        self.refile_claimant(claimant);
    }

    /// An application that has yet to start counts against every `maxapplications` for as long as it has a claim.
    fn claim_slots(&mut self, id: AppId, holds: bool) {
        let (app, asks) = (&self.state.apps[id], &self.state.asks);
        let has_a_place = |&ask: &AskId| asks[ask].placement.is_some() || asks[ask].reservation.is_some();
        if app.state == AppState::Accepted && (holds || !app.asks.iter().any(has_a_place)) {
            self.set_slot(id, holds);
            self.set_account_slot(id, holds);
            self.wake_app(id);
        }
    }

    /// The claim came to nothing. The nodes that `refused` it once its room was free are not waited for again.
    pub(super) fn lapse_claim(&mut self, ask: AskId, refused: &[NodeId]) {
        let claimant = self.claimant(ask);
        self.drop_claims(ask);
        if !refused.is_empty() {
            let shunned: Arc<[_]> = self.shunned_by(ask).iter().chain(refused).copied().collect();
            for fellow in self.fellows_of(ask) {
                self.history_mut(fellow).shunned = shunned.clone();
                self.refile(fellow);
            }
        } else if claimant.is_some_and(|claimant| !self.claims.lapsed.insert(claimant)) {
            // A plugin may say one thing on trial and another in earnest, which must not keep the cycle going.
            self.fellows_of(ask).into_iter().for_each(|fellow| self.set_aside(fellow));
        }
    }

    pub(super) fn shunned_by(&self, ask: AskId) -> Arc<[NodeId]> {
        self.history(ask).map(|history| history.shunned.clone()).unwrap_or_default()
    }

    /// The nodes that these asks are booked on, each once.
    pub(super) fn nodes_of(&self, asks: &[AskId]) -> Arc<[NodeId]> {
        let nodes: BTreeSet<_> = asks.iter().filter_map(|&ask| self.state.asks[ask].node()).collect();
        nodes.into_iter().collect()
    }

    /// Work has come or gone on a node that has claims on it.
    pub(super) fn claimed_node_changed(&mut self, node: NodeId) {
        let has_claim = |&&ask: &&AskId| self.state.asks[ask].hold().is_some_and(Hold::is_claim);
        for &ask in self.state.nodes[node].work.iter().filter(has_claim) {
            self.backlogs.iter_mut().for_each(|backlog| backlog.wake_ask(&self.state, ask));
        }
        let held_by = self.claims.held_nodes.get(self.state.nodes[node].partition).and_then(|held| held.get(&node));
        if let Some(claim) = held_by.and_then(|claimant| self.claims.claims.get_mut(claimant)) {
            claim.starts.insert(node, expected_start(&self.state, node));
            self.backfill.node_changed(node);
        }
    }

    pub(super) fn drop_claims_on(&mut self, node: NodeId, gives_way: impl Fn(&Ask) -> bool) {
        for ask in self.state.by_arrival(&self.state.nodes[node].work) {
            if self.state.asks[ask].hold().is_some_and(Hold::is_claim) && gives_way(&self.state.asks[ask]) {
                self.drop_claims(ask);
            }
        }
    }

    /// Whether waiting can still bring these claimed asks their room, after what the try to start them met with.
    ///
    /// A full scan takes every filter to look across nodes, so `met.lack` may spare work here but never decide.
    pub(super) fn claims_can_be_met(&mut self, host: &mut dyn Host, claimed: &[AskId], met: &Setback) -> Answer<bool> {
        let nodes = self.nodes_of(claimed);
        if self.claim_of(claimed[0]) == Some(Hold::Reserved) {
            // Room that is free, and yet of no use, is not worth holding.
            return Ok(met.quota || !nodes.iter().all(|&node| held_room_is_free(&self.state, node)));
        }
        let nearby = self.state.leaving_from(nodes.iter().copied());
        if self.would_start(host, claimed, &nearby)? {
            return Ok(!nearby.is_empty());
        }
        // A quota, or a filter that looks across nodes, may be waiting for a victim anywhere.
        let is_over_quota = claimed.iter().any(|&ask| self.overdraws_a_quota(ask));
        let looks_further = is_over_quota || (met.lack > Lack::Room && met.refused_on.is_empty());
        Ok(looks_further
            && self.would_start(host, claimed, &self.state.leaving_from(self.state.nodes.releasing().iter()))?)
    }

    /// Whether the claimed asks could take their places if `leaving` had left.
    fn would_start(&mut self, host: &mut dyn Host, claimed: &[AskId], leaving: &[AskId]) -> Answer<bool> {
        let signatures: Vec<_> = claimed.iter().filter_map(|&ask| self.signature(ask).cloned()).collect();
        let mut trial = Transaction::new(&mut self.state);
        let places: Vec<_> = claimed.iter().map(|&ask| (ask, trial.lift(ask))).collect();
        trial.remove_all(leaving.iter().copied());
        for ((ask, place), signature) in places.into_iter().zip(signatures) {
            self.ranker.apply_invalidations(&mut trial, host);
            let plan = Plan::new(&trial, host, ask, signature)?;
            let (ledger, demand) = (&trial.nodes[place.node].ledger, &plan.signature.demand);
            let has_room = ledger.fits(demand) && trial.first_excess(ask).is_none();
            if !has_room || plan.objection(&trial, host, place.node)?.is_some() {
                return Ok(false);
            }
            trial.place(ask, Placement { hold: Hold::Allocated, ..place });
        }
        Ok(true)
    }

    /// Whether what is used and promised, this ask's claim included, passes some maximum.
    fn overdraws_a_quota(&self, ask: AskId) -> bool {
        let (state, ask) = (&self.state, &self.state.asks[ask]);
        let is_passed = |budget, resource| state.headroom(budget, resource).is_some_and(|left| left < 0);
        state.budgets(ask.owner()).any(|budget| ask.charge().iter().any(|(resource, _)| is_passed(budget, resource)))
    }

    fn refile_claimant(&mut self, claimant: Claimant) {
        match claimant {
            Claimant::Ask(ask) => self.refile(ask),
            Claimant::Gang(app) => self.pending_of(app).into_iter().for_each(|ask| self.refile(ask)),
        }
    }
}
