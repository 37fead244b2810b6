//! From a ranking to an allocation.

use super::Engine;
use super::cycle::Attempt;
use super::waking::NodeChange;
use crate::Name;
use crate::app::Step;
use crate::arena::{AskId, NodeId};
use crate::ask::{Hold, Placement, Status};
use crate::devices::Picks;
use crate::host::{Answer, Host};
use crate::output::{EventKind, Outcome};
use crate::ranking::{Lack, Plan};
use crate::state::State;
use crate::transaction::Transaction;

/// A place that every hook has agreed to, `reserve` included, so it must now be booked. Or else what is lacking.
pub(super) type Search = Result<Placement, Lack>;

/// The hooks that see only the chosen node. Those that refuse it are added to `refusals`.
pub(super) fn last_word(
    state: &State,
    host: &mut dyn Host,
    plan: &Plan,
    node: NodeId,
    refusals: &mut Vec<(NodeId, Name)>,
) -> Answer<Search> {
    let reason = match host.predicate(state, plan.ask, node)? {
        Some(reason) => reason,
        None => {
            let devices = plan.devices_on(state, host, node)?;
            match host.reserve(state, plan.ask, node)? {
                Some(reason) => reason,
                None => return Ok(Ok(Placement { node, devices, hold: Hold::Allocated, since: state.now })),
            }
        }
    };
    refusals.push((node, reason));
    Ok(Err(Lack::Anything))
}

impl Engine {
    pub(super) fn try_nodes(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Attempt> {
        let plan = self.plan(host, ask)?;
        if self.state.asks[ask].options.required_node.is_some() {
            return self.try_required_node(host, &plan);
        }
        match self.search_open_nodes(host, &plan)? {
            Ok(placement) => Ok(self.allocate(ask, placement)),
            Err(lack) if self.may_reserve(ask) => self.try_reserving(host, &plan, lack),
            Err(lack) => Ok(Attempt::Blocked(self.block_on_nodes(ask, lack))),
        }
    }

    pub(super) fn search_open_nodes(&mut self, host: &mut dyn Host, plan: &Plan) -> Answer<Search> {
        let (ranked, mut refusals) = (self.ranker.rank(&self.state, host, plan)?, Vec::new());
        let mut search = Err(ranked.lack);
        for node in ranked.nodes {
            search = last_word(&self.state, host, plan, node, &mut refusals)?;
            if search.is_ok() {
                break;
            }
        }
        self.log_refusals(plan.ask, refusals);
        Ok(search)
    }

    /// Try one node, whether or not it is open.
    pub(super) fn search_node(&mut self, host: &mut dyn Host, plan: &Plan, node: NodeId) -> Answer<Search> {
        if !self.state.nodes[node].ledger.fits(&plan.signature.demand) {
            return Ok(Err(Lack::Room));
        }
        if let Some(refusal) = plan.refusal_of(&self.state, host, node)? {
            return Ok(Err(refusal.lack));
        }
        let mut refusals = Vec::new();
        let search = last_word(&self.state, host, plan, node, &mut refusals)?;
        self.log_refusals(plan.ask, refusals);
        Ok(search)
    }

    pub(super) fn log_refusals(&mut self, ask: AskId, refusals: Vec<(NodeId, Name)>) {
        refusals.into_iter().for_each(|(node, reason)| self.log_refusal(ask, node, reason));
    }

    pub(super) fn allocate(&mut self, ask: AskId, placement: Placement) -> Attempt {
        let (app, devices) = (self.state.asks[ask].owner(), placement.devices.clone());
        self.book(ask, placement);
        self.stop_waiting(ask);
        self.decide(ask, Outcome::Allocation { devices });
        self.start(ask);
        self.take_slot(app);
        Attempt::Decided
    }

    pub(super) fn book(&mut self, ask: AskId, placement: Placement) {
        let node = placement.node;
        self.state.book(ask, placement);
        self.node_changed(node, NodeChange::Fuller);
    }

    /// Change how booked work counts, and say which devices it is on.
    pub(super) fn rebook(&mut self, ask: AskId, hold: Hold) -> Picks {
        let mut transaction = Transaction::new(&mut self.state);
        let old = transaction.lift(ask);
        let since = if hold == Hold::Allocated { transaction.now } else { old.since };
        transaction.book(ask, Placement { hold, since, ..old.clone() });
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
        self.stale_apps.insert(app);
        self.set_account_slot(app, true);
        self.report_ask(EventKind::NodeAllocated, ask, self.state.asks[ask].node(), None);
    }
}
