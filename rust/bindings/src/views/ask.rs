use std::sync::{Arc, OnceLock};

use moorage_core::Name;
use moorage_core::arena::AskId;
use moorage_core::ask::{self, LedgerState, Status};
use moorage_core::resources::ResourceNames;
use moorage_core::state::State;
use moorage_core::time::Time;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use super::{Attachments, cached};
use crate::gpu::Gpu;
use crate::resources::Resources;

/// A snapshot of an ask, or of the allocation that it became.
#[pyclass(frozen, module = "moorage")]
pub struct Ask {
    pub ask: ask::Ask,
    pub names: Arc<ResourceNames>,
    app: Option<Name>,
    pub(super) node: Option<Name>,
    attachments: Attachments,
    resources: OnceLock<Py<Resources>>,
    gpu: OnceLock<Py<Gpu>>,
}

impl Ask {
    pub(super) fn new(state: &State, id: AskId, attachments: Attachments) -> Self {
        let ask = state.asks[id].clone();
        let app = ask.app.map(|app| state.apps[app].spec.name.clone());
        let node = ask.node().map(|node| state.nodes[node].name.clone());
        let (resources, gpu) = Default::default();
        Self { ask, names: state.names.clone(), app, node, attachments, resources, gpu }
    }

    /// The node is compared by name too, since a new node may have taken over the id of one that was removed.
    pub fn is_current(&self, state: &State, id: AskId) -> bool {
        let ask = &state.asks[id];
        (self.ask.arrival, self.ask.status, &self.ask.placement) == (ask.arrival, ask.status, &ask.placement)
            && self.node.as_ref() == ask.node().map(|node| &state.nodes[node].name)
    }
}

getters! { Ask as it:
    key: &str = &it.ask.key;
    /// `None` for another scheduler's work.
    app: Option<&str> = it.app.as_deref();
    priority: i32 = it.ask.options.priority;
    created: f64 = it.ask.created.as_seconds();
    duration: Option<f64> = it.ask.options.duration.map(Time::as_seconds);
    data: Option<&Py<PyAny>> = it.attachments.data.as_ref();
    task_group: Option<&str> = it.ask.options.task_group().map(Name::as_str);
    role: Option<&str> = it.ask.options.role().map(Name::as_str);
    placeholder: bool = it.ask.options.placeholder;
    required_node: Option<&str> = it.ask.options.required_node().map(Name::as_str);
    allow_preempt_other: bool = it.ask.options.allow_preempt_other;
    originator: bool = it.ask.options.originator;
    node: Option<&str> = it.node.as_deref();
    started: Option<f64> = it.ask.placement.as_ref().map(|placement| placement.since.as_seconds());
}

#[pymethods]
impl Ask {
    #[getter]
    fn resources(&self, py: Python<'_>) -> PyResult<Py<Resources>> {
        cached(py, &self.resources, || Py::new(py, Resources::named(&self.names, self.ask.demand.resources.iter())))
    }

    #[getter]
    fn gpu(&self, py: Python<'_>) -> PyResult<Py<Gpu>> {
        cached(py, &self.gpu, || Py::new(py, Gpu(self.ask.demand.gpu.clone())))
    }

    #[getter]
    fn tags(&self, py: Python<'_>) -> Py<PyAny> {
        self.attachments.labels(py)
    }

    #[getter]
    fn allow_preempt_self(&self) -> bool {
        self.ask.options.allow_preempt_self
    }

    #[getter]
    fn state(&self) -> &'static str {
        match self.ask.status {
            Status::Pending if self.ask.ledger_state() == Some(LedgerState::Pipelined) => "pipelined",
            Status::Pending => "pending",
            Status::Replacing(_) => "pipelined",
            Status::Running => "running",
            Status::Leaving { .. } => "releasing",
        }
    }

    #[getter]
    fn devices<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.ask.placement.as_ref().map_or(&[][..], |placement| &placement.devices))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Ask(key='{}', state='{}', resources={})", self.key(), self.state(), self.resources(py)?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.attachments.traverse(&visit)
    }
}
