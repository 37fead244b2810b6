//! Read-only snapshots for Python. They own what they show, so one that is kept never dangles or changes.

mod ask;
mod node;
mod output;
mod tree;

use moorage_core::arena::{AskId, NodeId, SecondaryMap};
use moorage_core::ask::LedgerState;
use moorage_core::state::State;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyMappingProxy};
use pyo3::{PyTraverseError, PyVisit};

pub use ask::Ask;
pub use node::Node;
pub use output::{Blocker, Decision, Event, Verdict, output_to_python};
pub use tree::{App, Queue};

shared_by_copies!(App, Ask, Blocker, Event, Node, Queue, Verdict);

/// What only plugins look at: tags or attributes, and the caller's own object.
#[derive(Default)]
pub struct Attachments {
    pub labels: Option<Py<PyAny>>,
    pub data: Option<Py<PyAny>>,
}

impl Attachments {
    pub fn is_empty(&self) -> bool {
        self.labels.is_none() && self.data.is_none()
    }

    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        let copy = |object: &Option<Py<PyAny>>| object.as_ref().map(|object| object.clone_ref(py));
        Self { labels: copy(&self.labels), data: copy(&self.data) }
    }

    fn labels(&self, py: Python<'_>) -> Py<PyAny> {
        self.labels.as_ref().unwrap_or_else(|| no_labels(py)).clone_ref(py)
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.labels)?;
        visit.call(&self.data)
    }
}

fn no_labels(py: Python<'_>) -> &Py<PyAny> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    EMPTY.get_or_init(py, || PyMappingProxy::new(py, PyDict::new(py).as_mapping()).into_any().unbind())
}

struct Slot<V> {
    attachments: Attachments,
    view: Option<Py<V>>,
}

impl<V> Default for Slot<V> {
    fn default() -> Self {
        Self { attachments: Attachments::default(), view: None }
    }
}

impl<V> Slot<V> {
    fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { attachments: self.attachments.clone_ref(py), view: self.view.as_ref().map(|view| view.clone_ref(py)) }
    }
}

/// The Python side of each ask and node, and its latest snapshot, which serves until it is out of date.
#[derive(Default)]
pub struct Views {
    asks: SecondaryMap<AskId, Slot<Ask>>,
    nodes: SecondaryMap<NodeId, Slot<Node>>,
}

impl Views {
    pub fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { asks: self.asks.map(|slot| slot.clone_ref(py)), nodes: self.nodes.map(|slot| slot.clone_ref(py)) }
    }

    /// The labels and data that views show.
    pub fn attached<'a>(&'a self, py: Python<'a>) -> impl Iterator<Item = &'a Py<PyAny>> {
        let all = self.asks.values().map(|it| &it.attachments).chain(self.nodes.values().map(|it| &it.attachments));
        all.flat_map(|it| [&it.labels, &it.data]).flatten().chain([no_labels(py)])
    }

    pub fn attach_to_ask(&mut self, ask: AskId, attachments: Attachments) {
        *self.asks.entry(ask) = Slot { attachments, view: None };
    }

    /// Give a new ask the labels of another, and data of its own.
    pub fn attach_like(&mut self, py: Python<'_>, ask: AskId, original: AskId, data: Py<PyAny>) {
        let labels = self.asks.entry(original).attachments.labels.as_ref().map(|labels| labels.clone_ref(py));
        self.attach_to_ask(ask, Attachments { labels, data: Some(data) });
    }

    pub fn replace_data(&mut self, ask: AskId, data: Py<PyAny>) {
        let slot = self.asks.entry(ask);
        (slot.attachments.data, slot.view) = (Some(data), None);
    }

    /// Replace the attachments that are given, and keep the others.
    pub fn attach_to_node(&mut self, node: NodeId, Attachments { labels, data }: Attachments) {
        let old = &mut self.nodes.entry(node).attachments;
        *old = Attachments { labels: labels.or(old.labels.take()), data: data.or(old.data.take()) };
    }

    /// A node's attribute as text.
    pub fn attribute(&self, py: Python<'_>, node: NodeId, name: &str) -> PyResult<Option<moorage_core::Name>> {
        let Some(labels) = self.nodes.get(node).and_then(|slot| slot.attachments.labels.as_ref()) else {
            return Ok(None);
        };
        let value = Some(labels.bind(py).call_method1("get", (name,))?).filter(|value| !value.is_none());
        value.map(|value| Ok(value.str()?.to_string_lossy().into())).transpose()
    }

    pub fn data_of(&self, py: Python<'_>, ask: AskId) -> Option<Py<PyAny>> {
        self.asks.get(ask)?.attachments.data.as_ref().map(|data| data.clone_ref(py))
    }

    /// Drop an ask's snapshot after a change that `Ask::is_current` does not look for.
    pub fn refresh_ask(&mut self, ask: AskId) {
        self.asks.entry(ask).view = None;
    }

    pub fn data_of_node(&self, node: NodeId) -> Option<&Py<PyAny>> {
        self.nodes.get(node)?.attachments.data.as_ref()
    }

    pub fn forget_ask(&mut self, ask: AskId) {
        self.asks.take(ask);
    }

    pub fn forget_node(&mut self, node: NodeId) {
        self.nodes.take(node);
    }

    pub fn ask(&mut self, py: Python<'_>, state: &State, id: AskId) -> PyResult<Py<Ask>> {
        let slot = self.asks.entry(id);
        let view = match slot.view.take().filter(|view| view.get().is_current(state, id)) {
            Some(view) => view,
            None => Py::new(py, Ask::new(state, id, slot.attachments.clone_ref(py)))?,
        };
        Ok(slot.view.insert(view).clone_ref(py))
    }

    pub fn node(&mut self, py: Python<'_>, state: &State, id: NodeId) -> PyResult<Py<Node>> {
        let version = state.nodes.changes().stamp(id).content;
        let view = match self.nodes.entry(id).view.take().filter(|view| view.get().version == version) {
            Some(view) => view,
            None => {
                let work = state.nodes[id]
                    .work
                    .iter()
                    .filter(|&&ask| !state.asks[ask].is(LedgerState::Held) && !state.asks[ask].is_stand_in())
                    .map(|&ask| self.ask(py, state, ask))
                    .collect::<PyResult<_>>()?;
                Py::new(py, Node::new(state, id, work, self.nodes.entry(id).attachments.clone_ref(py)))?
            }
        };
        Ok(self.nodes.entry(id).view.insert(view).clone_ref(py))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.asks.values().try_for_each(|slot| slot.attachments.traverse(visit).and(visit.call(&slot.view)))?;
        self.nodes.values().try_for_each(|slot| slot.attachments.traverse(visit).and(visit.call(&slot.view)))
    }
}

/// An attribute that is built on first use, since most hooks read few of them.
fn cached<T>(
    py: Python<'_>,
    cell: &std::sync::OnceLock<Py<T>>,
    build: impl FnOnce() -> PyResult<Py<T>>,
) -> PyResult<Py<T>> {
    if let Some(value) = cell.get() {
        return Ok(value.clone_ref(py));
    }
    // Build outside `get_or_init`: building may run Python, which could read this cell again.
    let value = build()?;
    Ok(cell.get_or_init(|| value).clone_ref(py))
}
