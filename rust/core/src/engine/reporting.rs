//! Decisions and events, as the engine's owner gets them.

use super::Engine;
use crate::Name;
use crate::arena::{AppId, AskId, NodeId};
use crate::output::{Decision, Event, EventKind, Outcome, Output};
use crate::resources::Totals;

impl Engine {
    pub(super) fn decide(&mut self, id: AskId, outcome: Outcome) {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let (app, node) = (state.app_of(id).spec.name.clone(), ask.node().map(|node| state.nodes[node].name.clone()));
        let decision = Decision { outcome, app, key: Some(ask.key.clone()), node, time: state.now };
        self.output.push(Output::Decision(decision));
    }

    pub(super) fn reject(&mut self, app: Name, key: Option<Name>, reason: &str) {
        let outcome = Outcome::Rejection { reason: reason.into() };
        self.output.push(Output::Decision(Decision { outcome, app, key, node: None, time: self.state.now }));
    }

    pub(super) fn report_node(&mut self, kind: EventKind, node: NodeId) {
        self.report(kind, |engine, event| {
            let node = &engine.state.nodes[node];
            event.node = Some(node.name.clone());
            event.resources = Some(match kind {
                EventKind::NodeOccupied => node.ledger.occupied.clone(),
                _ => Totals::from(&node.offer),
            });
        });
    }

    pub(super) fn report_ask(&mut self, kind: EventKind, id: AskId, node: Option<NodeId>, detail: Option<Name>) {
        self.report(kind, |Engine { state, .. }, event| {
            event.node = node.map(|node| state.nodes[node].name.clone());
            event.app = Some(state.app_of(id).spec.name.clone());
            event.key = Some(state.asks[id].key.clone());
            event.resources = Some(Totals::from(state.asks[id].charge()));
            event.detail = detail;
        });
    }

    pub(super) fn report_app(&mut self, kind: EventKind, id: AppId) {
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
        if self.reports_events {
            let time = self.state.now;
            let mut event = Event { kind, node: None, app: None, key: None, detail: None, resources: None, time };
            describe(self, &mut event);
            self.output.push(Output::Event(Box::new(event)));
        }
    }
}
