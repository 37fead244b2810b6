//! Decisions and events, as the engine's owner gets them.

use super::Engine;
use crate::output::{Decision, Event, EventKind, Outcome, Output};
use crate::prelude::*;

#[derive(Clone, Default)]
pub(super) struct Outbox {
    output: Vec<Output>,
    reports_events: bool,
    to_unreserve: Vec<Name>,
    dropped_asks: Vec<AskId>,
}

impl Outbox {
    pub fn new(reports_events: bool) -> Self {
        Self { reports_events, ..Self::default() }
    }

    pub fn expect(&mut self, decisions: usize) {
        self.output.reserve(decisions);
    }

    pub fn untaken(&self) -> &[Output] {
        &self.output
    }

    pub fn unreserve(&mut self, key: Name) {
        self.to_unreserve.push(key);
    }

    pub fn ask_dropped(&mut self, ask: AskId) {
        self.dropped_asks.push(ask);
    }
}

impl Engine {
    /// The decisions and events since the last call, in order.
    pub fn take_output(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outbox.output)
    }

    /// The keys of the asks that have left their nodes since the last call, if the pipeline `has_reserve_hooks`.
    pub fn take_to_unreserve(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.outbox.to_unreserve)
    }

    /// The ids of the asks that have gone since the last call, so that the host can drop what it keeps for them.
    pub fn drain_dropped_asks(&mut self) -> impl Iterator<Item = AskId> + '_ {
        self.outbox.dropped_asks.drain(..)
    }

    pub(crate) fn decide(&mut self, id: AskId, outcome: Outcome) {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let (app, node) = (state.app_of(id).spec.name.clone(), ask.node().map(|node| state.nodes[node].name.clone()));
        let decision = Decision { outcome, app, key: Some(ask.key.clone()), node, time: state.now };
        self.outbox.output.push(Output::Decision(decision));
    }

    pub(crate) fn reject(&mut self, app: Name, key: Option<Name>, reason: &str) {
        let outcome = Outcome::Rejection { reason: reason.into() };
        self.outbox.output.push(Output::Decision(Decision { outcome, app, key, node: None, time: self.state.now }));
    }

    pub(crate) fn report_node(&mut self, kind: EventKind, node: NodeId) {
        self.report(kind, |engine, event| {
            let node = &engine.state.nodes[node];
            event.node = Some(node.name.clone());
            event.resources = Some(match kind {
                EventKind::NodeOccupied => node.ledger.occupied.clone(),
                _ => Totals::from(&node.allocatable),
            });
        });
    }

    pub(crate) fn report_ask(&mut self, kind: EventKind, id: AskId, node: Option<NodeId>, detail: Option<Name>) {
        self.report(kind, |Engine { state, .. }, event| {
            event.node = node.map(|node| state.nodes[node].name.clone());
            event.app = Some(state.app_of(id).spec.name.clone());
            event.key = Some(state.asks[id].key.clone());
            event.resources = Some(Totals::from(state.asks[id].charge()));
            event.detail = detail;
        });
    }

    pub(crate) fn report_app(&mut self, kind: EventKind, id: AppId) {
        self.report(kind, |Engine { state, .. }, event| {
            let app = &state.apps[id];
            event.app = Some(app.spec.name.clone());
            event.detail = Some(match kind {
                EventKind::AppState => format!("{:?}", app.state).into(),
                _ => state.queues[app.queue].path.clone(),
            });
        });
    }

    fn report(&mut self, kind: EventKind, describe: impl FnOnce(&Self, &mut Event)) {
        if self.outbox.reports_events {
            let time = self.state.now;
            let mut event = Event { kind, node: None, app: None, key: None, detail: None, resources: None, time };
            describe(self, &mut event);
            self.outbox.output.push(Output::Event(Box::new(event)));
        }
    }
}
