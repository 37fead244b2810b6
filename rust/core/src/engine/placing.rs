//! From a ranking to an allocation.

use super::Engine;
use super::cycle::AttemptResult;
use super::waking::NodeChange;
use crate::Name;
use crate::app::Step;
use crate::arena::{AskId, NodeId};
use crate::ask::{LedgerState, Placement, Status};
use crate::config::Reservations;
use crate::devices::Picks;
use crate::host::{Answer, Host};
use crate::output::{EventKind, Outcome};
use crate::placer::{Placer, Search};
use crate::ranking::Attempt;
use crate::transaction::Transaction;

impl Engine {
    pub(super) fn try_nodes(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<AttemptResult> {
        let attempt = self.attempt(host, ask)?;
        if self.state.is_pinned(ask) {
            return self.try_required_node(host, &attempt);
        }
        let reserves_nodes = self.state.switches.reservations == Reservations::Node;
        match self.search(host, &attempt, None)? {
            Ok(placement) => Ok(self.allocate(ask, placement)),
            Err(retry_on) if reserves_nodes && self.may_reserve(ask) => self.try_reserving(host, &attempt, retry_on),
            Err(retry_on) => Ok(AttemptResult::Blocked(self.block_on_nodes(ask, retry_on))),
        }
    }

    /// A place that must now be booked: on `node`, whether or not it is open, or else on the best one.
    pub(super) fn search(&mut self, host: &mut dyn Host, attempt: &Attempt, node: Option<NodeId>) -> Answer<Search> {
        let mut placer = Placer::binding(&mut self.ranker, host);
        let search = match node {
            Some(node) => placer.search_node(&self.state, attempt, node)?,
            None => placer.search(&self.state, attempt, None)?,
        };
        let refusals = placer.refusals;
        self.log_refusals(refusals);
        Ok(search)
    }

    pub(super) fn log_refusals(&mut self, refusals: Vec<(AskId, NodeId, Name)>) {
        refusals.into_iter().for_each(|(ask, node, reason)| self.log_refusal(ask, node, reason));
    }

    pub(super) fn allocate(&mut self, ask: AskId, placement: Placement) -> AttemptResult {
        let (app, devices) = (self.state.asks[ask].owner(), Picks::from_slice(&placement.devices));
        self.add_to_node(ask, placement);
        self.stop_waiting(ask);
        self.decide(ask, Outcome::Allocation { devices });
        self.start(ask);
        self.take_slot(app);
        AttemptResult::Decided
    }

    pub(super) fn add_to_node(&mut self, ask: AskId, placement: Placement) {
        let node = placement.node;
        self.state.add_to_node(ask, placement);
        self.node_changed(node, NodeChange::Fuller);
    }

    /// Change how booked work counts, and say which devices it is on.
    pub(super) fn set_ledger_state(&mut self, ask: AskId, ledger_state: LedgerState) -> Picks {
        let mut transaction = Transaction::new(&mut self.state);
        let old = transaction.remove_from_node(ask);
        let since = if ledger_state == LedgerState::Allocated { transaction.now } else { old.since };
        transaction.add_to_node(ask, Placement { ledger_state, since, ..old.clone() });
        transaction.commit();
        self.node_changed(old.node, NodeChange::Emptier);
        old.devices
    }

    /// A booked ask starts to run, and moves its application on.
    pub(super) fn start(&mut self, ask: AskId) {
        let app = self.state.asks[ask].owner();
        self.start_charging(ask);
        if self.state.asks[ask].options.placeholder {
            self.placeholder_started(ask);
        } else {
            self.step_app(app, Step::Run);
        }
    }

    pub(super) fn start_charging(&mut self, ask: AskId) {
        let app = self.state.asks[ask].owner();
        self.state.asks[ask].status = Status::Running;
        self.state.charge(ask, 1);
        let priority = self.state.asks[ask].options.priority;
        // No eviction is planned for an ask that outranks nothing.
        self.victims_changed |= self.state.allocated_priorities.lowest().is_none_or(|lowest| priority < lowest);
        self.state.allocated_priorities.add(priority, 1);
        self.count_member(ask, 1);
        self.usage_changed(app, 1);
        self.set_account_slot(app, true);
        self.report_ask(EventKind::NodeAllocated, ask, self.state.asks[ask].node(), None);
    }
}
