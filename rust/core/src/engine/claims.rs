//! Room promised to pending asks: pipelined on work that is leaving, or held as work ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Engine;
use super::cycle::AttemptResult;
use super::timers::Timer;
use super::waking::NodeChange;
use crate::app::AppState;
use crate::arena::{AppId, AskId, NodeId, PartitionId, SecondaryMap};
use crate::ask::{Ask, LedgerState, Placement};
use crate::backlog::RequeueEvent;
use crate::host::{Answer, Host};
use crate::output::EventKind;
use crate::placer::{Layout, expected_start, held_room_is_free};
use crate::ranking::{Attempt, RetryOn};
use crate::time::Time;
use crate::transaction::Transaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum EarmarkOwner {
    Ask(AskId),
    Gang(AppId),
}

#[derive(Debug)]
struct Earmark {
    ledger_state: LedgerState,
    asks: Vec<AskId>,
    /// For held room: when each node is expected to have it free.
    starts: BTreeMap<NodeId, Time>,
    /// `Earmarks::openings` when it was made.
    openings: u64,
}

/// What a failed try to start a group met with.
pub(super) struct GroupFailure {
    pub retry_on: RetryOn,
    pub quota: bool,
    /// The claimed nodes on which there was room, but the last word was no.
    pub refused_on: Vec<NodeId>,
}

#[derive(Debug, Default)]
pub(super) struct Earmarks {
    earmarks: BTreeMap<EarmarkOwner, Earmark>,
    held_nodes: SecondaryMap<PartitionId, BTreeMap<NodeId, EarmarkOwner>>,
    /// Whose claims have come to nothing in this call of `schedule`.
    pub lapsed: BTreeSet<EarmarkOwner>,
    /// The holds that have had their time.
    pub overdue: Vec<EarmarkOwner>,
    /// How often any node has gained room or been changed.
    pub openings: u64,
}

impl Earmarks {
    /// The asks of each claim.
    pub fn all(&self) -> impl Iterator<Item = &[AskId]> {
        self.earmarks.values().map(|earmark| &earmark.asks[..])
    }

    pub fn asks_of(&self, owner: EarmarkOwner) -> &[AskId] {
        &self.earmarks[&owner].asks
    }

    pub fn room_has_opened_since(&self, owner: EarmarkOwner) -> bool {
        self.earmarks[&owner].openings != self.openings
    }

    pub fn held_nodes(&self, partition: PartitionId) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.held_nodes.get(partition).map(BTreeMap::keys).unwrap_or_default().copied()
    }

    /// When the work that room is held for on this node is expected to start.
    pub fn start_on(&self, partition: PartitionId, node: NodeId) -> Option<Time> {
        self.earmarks[self.held_nodes.get(partition)?.get(&node)?].starts.values().max().copied()
    }
}

impl Engine {
    fn owner(&self, ask: AskId) -> Option<EarmarkOwner> {
        let candidates = [EarmarkOwner::Ask(ask), EarmarkOwner::Gang(self.state.asks[ask].owner())];
        candidates.into_iter().find(|owner| self.earmarks.earmarks.contains_key(owner))
    }

    /// The kind of claim that the ask or its gang has.
    #[inline]
    pub(super) fn earmark_of(&self, ask: AskId) -> Option<LedgerState> {
        let earmarks = Some(&self.earmarks.earmarks).filter(|earmarks| !earmarks.is_empty())?;
        self.owner(ask).map(|owner| earmarks[&owner].ledger_state)
    }

    pub(super) fn earmarked_with(&self, ask: AskId) -> Vec<AskId> {
        self.owner(ask).map(|owner| self.earmarks.asks_of(owner).to_vec()).unwrap_or_default()
    }

    pub(super) fn earmark(&mut self, layout: Layout, ledger_state: LedgerState) -> AttemptResult {
        let asks: Vec<_> = layout.iter().map(|&(ask, _)| ask).collect();
        let (lead, app) = (asks[0], self.state.asks[asks[0]].owner());
        self.drop_earmark(lead);
        let owner = if self.awaits_gang(lead) { EarmarkOwner::Gang(app) } else { EarmarkOwner::Ask(lead) };
        let mut starts = BTreeMap::new();
        for (ask, placement) in layout {
            self.report_ask(EventKind::NodeReserved, ask, Some(placement.node), None);
            starts.extend((ledger_state == LedgerState::Held).then_some((placement.node, Time::ZERO)));
            self.add_to_node(ask, Placement { ledger_state, ..placement });
        }
        for (&node, start) in &mut starts {
            *start = expected_start(&self.state, node);
            self.earmarks.held_nodes.entry(self.state.nodes[node].partition).insert(node, owner);
            self.backfill.node_changed(node);
        }
        if let Some(&start) = starts.values().max() {
            self.timers.set(Timer::Hold(owner), start + self.hold_timeout(lead));
        }
        self.earmarks.earmarks.insert(owner, Earmark { ledger_state, asks, starts, openings: self.earmarks.openings });
        self.claim_slots(app, true);
        // An ask that outranks this one may take over its claim.
        self.victims_changed = true;
        self.refile_claimant(owner);
        AttemptResult::Decided
    }

    /// Give up the claim that the ask or its gang has, if any.
    pub(super) fn drop_earmark(&mut self, ask: AskId) {
        let Some((owner, earmark)) = self.owner(ask).and_then(|it| self.earmarks.earmarks.remove_entry(&it)) else {
            return;
        };
        let partition = self.state.partition_of(ask);
        for ask in earmark.asks {
            let node = self.state.remove_from_node(ask).node;
            if earmark.ledger_state == LedgerState::Held {
                self.earmarks.held_nodes.entry(partition).remove(&node);
                self.backfill.node_changed(node);
            }
            self.report_ask(EventKind::NodeUnreserved, ask, Some(node), None);
            self.node_changed(node, NodeChange::Emptier);
            self.refunded(ask);
        }
        self.timers.clear(Timer::Hold(owner));
        self.earmarks.overdue.retain(|&other| other != owner);
        self.claim_slots(self.state.asks[ask].owner(), false);
        self.wake(RequeueEvent::HoldEnded);
        self.wake(RequeueEvent::Anything);
        self.backfill.retry_quota_or_hook_blocked();
        self.refile_claimant(owner);
    }

    /// An application that has yet to start counts against every `maxapplications` for as long as it has a claim.
    fn claim_slots(&mut self, id: AppId, holds: bool) {
        let (app, asks) = (&self.state.apps[id], &self.state.asks);
        let has_a_place = |&ask: &AskId| asks[ask].placement.is_some() || asks[ask].reserved_node.is_some();
        if app.state == AppState::Accepted && (holds || !app.asks.iter().any(has_a_place)) {
            self.set_slot(id, holds);
            self.set_account_slot(id, holds);
            self.wake_app(id);
        }
    }

    /// The claim came to nothing. The nodes that `refused` it once its room was free are not waited for again.
    pub(super) fn lapse_claim(&mut self, ask: AskId, refused: &[NodeId]) {
        let owner = self.owner(ask);
        self.drop_earmark(ask);
        if !refused.is_empty() {
            let excluded_nodes: Arc<[_]> = self.excluded_nodes(ask).iter().chain(refused).copied().collect();
            for member in self.pending_gang_members(ask) {
                self.history_mut(member).excluded_nodes = excluded_nodes.clone();
                self.requeue(member);
            }
        } else if owner.is_some_and(|owner| !self.earmarks.lapsed.insert(owner)) {
            // A plugin may say one thing on trial and another in earnest, which must not keep the cycle going.
            self.pending_gang_members(ask).into_iter().for_each(|member| self.back_off(member));
        }
    }

    pub(super) fn excluded_nodes(&self, ask: AskId) -> Arc<[NodeId]> {
        self.history(ask).map(|history| history.excluded_nodes.clone()).unwrap_or_default()
    }

    /// The nodes that these asks are booked on, each once.
    pub(super) fn nodes_of(&self, asks: &[AskId]) -> Arc<[NodeId]> {
        let nodes: BTreeSet<_> = asks.iter().filter_map(|&ask| self.state.asks[ask].node()).collect();
        nodes.into_iter().collect()
    }

    /// Work has come or gone on a node that has claims on it.
    pub(super) fn claimed_node_changed(&mut self, node: NodeId) {
        let has_earmark = |&&ask: &&AskId| self.state.asks[ask].ledger_state().is_some_and(LedgerState::is_earmark);
        for &ask in self.state.nodes[node].work.iter().filter(has_earmark) {
            self.backlogs.iter_mut().for_each(|backlog| backlog.wake_ask(&self.state, ask));
        }
        let held_by = self.earmarks.held_nodes.get(self.state.nodes[node].partition).and_then(|held| held.get(&node));
        if let Some(earmark) = held_by.and_then(|owner| self.earmarks.earmarks.get_mut(owner)) {
            earmark.starts.insert(node, expected_start(&self.state, node));
            self.backfill.node_changed(node);
        }
    }

    pub(super) fn drop_earmarks_on(&mut self, node: NodeId, gives_way: impl Fn(&Ask) -> bool) {
        for ask in self.state.by_arrival(&self.state.nodes[node].work) {
            if self.state.asks[ask].ledger_state().is_some_and(LedgerState::is_earmark)
                && gives_way(&self.state.asks[ask])
            {
                self.drop_earmark(ask);
            }
        }
    }

    /// Whether waiting can still bring these claimed asks their room, after what the try to start them met with.
    ///
    /// A full scan takes every filter to look across nodes, so `met.retry_on` may spare work here but never decide.
    pub(super) fn claims_can_be_met(
        &mut self,
        host: &mut dyn Host,
        earmarked: &[AskId],
        met: &GroupFailure,
    ) -> Answer<bool> {
        let nodes = self.nodes_of(earmarked);
        if self.earmark_of(earmarked[0]) == Some(LedgerState::Held) {
            // Room that is free, and yet of no use, is not worth holding.
            return Ok(met.quota || !nodes.iter().all(|&node| held_room_is_free(&self.state, node)));
        }
        let nearby = self.state.leaving_from(nodes.iter().copied());
        if self.would_start(host, earmarked, &nearby)? {
            return Ok(!nearby.is_empty());
        }
        // A quota, or a filter that looks across nodes, may be waiting for a victim anywhere.
        let is_over_quota = earmarked.iter().any(|&ask| self.overdraws_a_quota(ask));
        let looks_further = is_over_quota || (met.retry_on > RetryOn::Room && met.refused_on.is_empty());
        Ok(looks_further
            && self.would_start(host, earmarked, &self.state.leaving_from(self.state.nodes.releasing().iter()))?)
    }

    /// Whether the claimed asks could take their places if `leaving` had left.
    fn would_start(&mut self, host: &mut dyn Host, earmarked: &[AskId], leaving: &[AskId]) -> Answer<bool> {
        let signatures: Vec<_> = earmarked.iter().filter_map(|&ask| self.signature(ask).cloned()).collect();
        let mut trial = Transaction::new(&mut self.state);
        let places: Vec<_> = earmarked.iter().map(|&ask| (ask, trial.remove_from_node(ask))).collect();
        trial.remove_all(leaving.iter().copied());
        for ((ask, place), signature) in places.into_iter().zip(signatures) {
            self.ranker.apply_invalidations(&mut trial, host);
            let attempt = Attempt::new(&trial, host, ask, signature)?;
            let (ledger, demand) = (&trial.nodes[place.node].ledger, &attempt.signature.demand);
            let has_room = ledger.fits(demand) && trial.first_excess(ask).is_none();
            if !has_room || attempt.objection(&trial, host, place.node)?.is_some() {
                return Ok(false);
            }
            trial.place(ask, Placement { ledger_state: LedgerState::Allocated, ..place });
        }
        Ok(true)
    }

    /// Whether what is used and promised, this ask's claim included, passes some maximum.
    fn overdraws_a_quota(&self, ask: AskId) -> bool {
        let (state, ask) = (&self.state, &self.state.asks[ask]);
        let is_passed = |quota, resource| state.headroom(quota, resource).is_some_and(|left| left < 0);
        state.quotas(ask.owner()).any(|quota| ask.charge().iter().any(|(resource, _)| is_passed(quota, resource)))
    }

    fn refile_claimant(&mut self, owner: EarmarkOwner) {
        match owner {
            EarmarkOwner::Ask(ask) => self.requeue(ask),
            EarmarkOwner::Gang(app) => self.pending_of(app).into_iter().for_each(|ask| self.requeue(ask)),
        }
    }
}
