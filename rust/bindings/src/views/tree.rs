//! Applications and queues.

use std::collections::BTreeMap;

use moorage_core::arena::{AppId, QueueId};
use moorage_core::queues::Origin;
use moorage_core::resources::{Amounts, ResourceId, Totals};
use moorage_core::state::State;
use pyo3::prelude::*;

use crate::resources::Resources;

fn total(py: Python<'_>, state: &State, totals: &Totals) -> PyResult<Py<Resources>> {
    Py::new(py, Resources::named(&state.names, totals.iter()))
}

/// A snapshot of an application.
#[pyclass(frozen, get_all, module = "moorage")]
pub struct App {
    id: String,
    partition: String,
    queue: String,
    user: String,
    groups: Vec<String>,
    tags: BTreeMap<String, String>,
    state: String,
    submitted: f64,
    pending: Py<Resources>,
    allocated: Py<Resources>,
    placeholders: Py<Resources>,
}

impl App {
    pub fn new(py: Python<'_>, state: &State, id: AppId) -> PyResult<Self> {
        let app = &state.apps[id];
        let queue = &state.queues[app.queue];
        Ok(Self {
            id: app.spec.name.to_string(),
            partition: state.partitions[queue.partition].name.to_string(),
            queue: queue.path.to_string(),
            user: app.spec.user.to_string(),
            groups: app.spec.groups.iter().map(ToString::to_string).collect(),
            tags: app.spec.tags.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            state: format!("{:?}", app.state),
            submitted: app.submitted.as_seconds(),
            pending: total(py, state, &app.pending.total)?,
            allocated: total(py, state, &app.allocated.total)?,
            placeholders: total(py, state, &app.placeholders.total)?,
        })
    }
}

#[pymethods]
impl App {
    fn __repr__(&self) -> String {
        format!("App(id='{}', queue='{}', state='{}')", self.id, self.queue, self.state)
    }
}

/// A snapshot of a queue. Shares of devices count as the resource `moorage/gpu`.
#[pyclass(frozen, get_all, module = "moorage")]
pub struct Queue {
    path: String,
    partition: String,
    leaf: bool,
    origin: &'static str,
    guaranteed: Py<Resources>,
    max: Py<Resources>,
    allocated: Py<Resources>,
    pending: Py<Resources>,
    running_apps: u64,
}

impl Queue {
    pub fn new(py: Python<'_>, state: &State, id: QueueId) -> PyResult<Self> {
        let queue = &state.queues[id];
        let has_devices = state.partitions[queue.partition].capacity.get(ResourceId::DEVICE) > 0;
        let quota = |amounts: &Amounts| {
            let relevant = amounts.iter().filter(|&(resource, _)| has_devices || resource != ResourceId::DEVICE);
            Py::new(py, Resources::named(&state.names, relevant))
        };
        Ok(Self {
            path: queue.path.to_string(),
            partition: state.partitions[queue.partition].name.to_string(),
            leaf: queue.leaf,
            origin: match queue.origin {
                Origin::Configured => "configured",
                Origin::Created => "created",
                Origin::Dropped => "dropped",
            },
            guaranteed: quota(&queue.settings.guaranteed)?,
            max: quota(&queue.settings.max)?,
            allocated: total(py, state, &queue.allocated)?,
            pending: total(py, state, &queue.pending)?,
            running_apps: queue.slots,
        })
    }
}

#[pymethods]
impl Queue {
    fn __repr__(&self) -> String {
        format!("Queue(path='{}', allocated={}, pending={})", self.path, self.allocated, self.pending)
    }
}
