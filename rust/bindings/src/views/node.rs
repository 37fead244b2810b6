use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use moorage_core::Name;
use moorage_core::arena::NodeId;
use moorage_core::ask::LedgerState;
use moorage_core::nodes::Ledger;
use moorage_core::resources::{ResourceId, ResourceNames, Totals};
use moorage_core::state::State;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::{Ask, Attachments, cached};
use crate::gpu::Device;
use crate::input::items;
use crate::resources::Resources;

/// A snapshot of a node.
#[pyclass(frozen, module = "moorage")]
pub struct Node {
    pub ledger: Ledger,
    pub(super) version: u64,
    name: Name,
    partition: Name,
    #[pyo3(get)]
    drained: bool,
    names: Arc<ResourceNames>,
    reserved_for: Vec<Name>,
    work: Vec<Py<Ask>>,
    attachments: Attachments,
    id: OnceLock<Py<PyString>>,
    capacity: OnceLock<Py<Resources>>,
    free: OnceLock<Py<Resources>>,
    devices: OnceLock<Py<PyTuple>>,
}

impl Node {
    pub(super) fn new(state: &State, id: NodeId, work: Vec<Py<Ask>>, attachments: Attachments) -> Self {
        let node = &state.nodes[id];
        let held = if node.ledger.earmarks > 0 { state.work_on(id, LedgerState::Held) } else { Vec::new() };
        Self {
            ledger: node.ledger.clone(),
            version: state.nodes.changes().stamp(id).content,
            name: node.name.clone(),
            partition: state.partitions[node.partition].name.clone(),
            drained: node.drained,
            names: state.names.clone(),
            reserved_for: node.reservations.iter().chain(&held).map(|&ask| state.asks[ask].key.clone()).collect(),
            work,
            attachments,
            id: OnceLock::new(),
            capacity: OnceLock::new(),
            free: OnceLock::new(),
            devices: OnceLock::new(),
        }
    }

    /// Whether the ledger counts the ask as this snapshot of it shows it. The two may have been made at different times.
    fn counts(&self, view: &Ask) -> bool {
        let Some(place) = &view.ask.placement else { return false };
        if place.ledger_state == LedgerState::Held {
            let has_devices = place.devices.iter().all(|&it| usize::from(it) < self.ledger.devices.len());
            return has_devices && self.reserved_for.contains(&view.ask.key);
        }
        let is_same = |it: &Ask| it.ask.arrival == view.ask.arrival && it.ask.placement == view.ask.placement;
        self.work.iter().map(Py::get).any(is_same)
    }

    /// Totals without the devices, which `devices` reports one by one.
    fn total(&self, totals: &Totals) -> Resources {
        Resources::named(&self.names, totals.iter().filter(|&(resource, _)| resource != ResourceId::DEVICE))
    }
}

getters! { Node as it:
    partition: &str = &it.partition;
    data: Option<&Py<PyAny>> = it.attachments.data.as_ref();
    /// Our own work, `releasing` included.
    allocated: Resources = it.total(&it.ledger.allocated);
    /// Other schedulers' work.
    occupied: Resources = it.total(&it.ledger.occupied);
    releasing: Resources = it.total(&it.ledger.releasing);
    pipelined: Resources = it.total(&it.ledger.pipelined);
    /// The room that is held for old asks, or will be as work ends.
    reserved: Resources = it.total(&it.ledger.held);
}

#[pymethods]
impl Node {
    #[getter]
    pub fn id(&self, py: Python<'_>) -> PyResult<Py<PyString>> {
        cached(py, &self.id, || Ok(PyString::new(py, &self.name).unbind()))
    }

    #[getter]
    fn attributes(&self, py: Python<'_>) -> Py<PyAny> {
        self.attachments.labels(py)
    }

    #[getter]
    fn capacity(&self, py: Python<'_>) -> PyResult<Py<Resources>> {
        cached(py, &self.capacity, || Py::new(py, Resources::named(&self.names, self.ledger.capacity.iter())))
    }

    /// Capacity less what is allocated and occupied. It is negative where the node is overcommitted.
    #[getter]
    fn free(&self, py: Python<'_>) -> PyResult<Py<Resources>> {
        let Ledger { capacity, allocated, occupied, .. } = &self.ledger;
        cached(py, &self.free, || {
            let used = allocated.iter().chain(occupied.iter()).map(|(resource, _)| resource);
            let mut resources: Vec<_> = capacity.iter().map(|(resource, _)| resource).chain(used).collect();
            resources.sort_unstable();
            resources.dedup();
            let plain = resources.into_iter().filter(|&resource| resource != ResourceId::DEVICE);
            Py::new(py, Resources::named(&self.names, plain.map(|resource| (resource, self.ledger.free(resource)))))
        })
    }

    /// What a new ask may take: `free`, less what is promised to pipelined asks and held for old ones.
    #[getter]
    fn room(&self, py: Python<'_>) -> PyResult<Py<Resources>> {
        if self.ledger.earmarks == 0 {
            return self.free(py);
        }
        let room = self.ledger.capacity.iter().map(|(resource, _)| (resource, self.ledger.room(resource)));
        Py::new(py, Resources::named(&self.names, room))
    }

    /// The keys of the asks that the node, or room on it, is kept for.
    #[getter]
    fn reserved_for<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.reserved_for.iter().map(|key| &**key))
    }

    #[getter]
    fn devices(&self, py: Python<'_>) -> PyResult<Py<PyTuple>> {
        let devices = self.ledger.devices.iter().cloned().enumerate().map(|(index, device)| Device { index, device });
        cached(py, &self.devices, || Ok(PyTuple::new(py, devices)?.unbind()))
    }

    /// All work on the node, including other schedulers', in order of arrival.
    #[getter]
    fn allocations<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let mut work: Vec<_> = self.work.iter().collect();
        work.sort_unstable_by_key(|ask| ask.get().ask.arrival);
        PyTuple::new(py, work)
    }

    /// What the node would lack for `count` asks of this size, once leaving work and the asks `without` had gone.
    #[pyo3(signature = (ask, count=1, without=None))]
    fn shortfall(&self, ask: &Ask, count: u32, without: Option<&Bound<'_, PyAny>>) -> PyResult<Resources> {
        let given = without.map_or(Ok(Vec::new()), |asks| items(asks, "without"))?;
        let mut gone = given.iter().map(|it| Ok(it.cast::<Ask>()?.get())).collect::<PyResult<Vec<_>>>()?;
        gone.retain(|it| it.node.as_ref() == Some(&self.name) && self.counts(it));
        if self.ledger.leaving > 0 {
            gone.extend(self.work.iter().map(Py::get).filter(|it| it.ask.is(LedgerState::Releasing)));
        }
        gone.sort_unstable_by_key(|it| it.ask.arrival);
        gone.dedup_by_key(|it| it.ask.arrival);
        let mut ledger = Cow::Borrowed(&self.ledger);
        for (ask, place) in gone.iter().filter_map(|it| Some((&it.ask, it.ask.placement.as_ref()?))) {
            ledger.to_mut().add(&ask.demand, &place.devices, place.ledger_state, -1);
        }
        Ok(Resources::named(&ask.names, ledger.shortfall_for(&ask.ask.demand, count).into_iter()))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Node(id='{}', free={})", self.name, self.free(py)?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.work.iter().try_for_each(|ask| visit.call(ask))?;
        self.attachments.traverse(&visit)
    }
}
