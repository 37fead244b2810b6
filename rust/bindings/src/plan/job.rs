//! A job as a plan sees it. Each attribute is read from the engine, so it shows what the plan has done so far.

use moorage_core::arena::{Id, JobId};
use moorage_core::devices::WHOLE;
use moorage_core::engine;
use moorage_core::resources::{ResourceId, Totals};
use moorage_core::state::State;
use moorage_core::time::Time;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::PlanAccess;
use crate::input::GPU_NAMES;
use crate::resources::Resources;

/// A lone ask or a whole gang. It is valid only during one call of `plan`.
#[pyclass(frozen, module = "moorage")]
pub struct Job {
    pub(super) access: PlanAccess,
    pub(super) id: JobId,
}

impl Job {
    fn read<T>(&self, read: impl FnOnce(&engine::Job, &State) -> T) -> PyResult<T> {
        self.access.with(|owned| Ok(read(owned.engine.job(self.id), owned.engine.state())))
    }
}

fn or_infinity(span: Option<Time>) -> f64 {
    span.map_or(f64::INFINITY, Time::as_seconds)
}

getters! { Job as it:
    created: PyResult<f64> = it.read(|job, _| job.created().as_seconds());
    duration: PyResult<f64> = it.read(|job, _| or_infinity(job.estimate()));
    remaining: PyResult<f64> = it.read(|job, state| or_infinity(job.remaining(state)));
    started: PyResult<Option<f64>> = it.read(|job, state| job.started(state).map(Time::as_seconds));
    attained: PyResult<f64> = it.read(|job, state| job.attained(state.now).as_seconds());
    priority: PyResult<Option<i32>> = it.read(|job, state| job.members(state).map(|ask| ask.options.priority).max());
    min_members: PyResult<i64> = it.read(|job, state| job.min_members(state));
    is_running: PyResult<bool> = it.read(|job, _| job.is_running());
    app: PyResult<String> = it.read(|job, state| state.apps[job.app].spec.name.to_string());
    user: PyResult<String> = it.read(|job, state| state.apps[job.app].spec.user.to_string());
    queue: PyResult<String> = it.read(|job, state| state.queues[state.apps[job.app].queue].path.to_string());
}

#[pymethods]
impl Job {
    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        self.read(|job, _| PyString::new(py, &job.key))
    }

    #[getter]
    fn asks<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let asks = self.read(|job, state| {
            let mut views = self.access.session().shared.views()?;
            job.asks(state).into_iter().map(|ask| views.ask(py, state, ask)).collect::<PyResult<Vec<_>>>()
        });
        PyTuple::new(py, asks??)
    }

    #[getter]
    fn resources(&self) -> PyResult<Resources> {
        self.read(|job, state| {
            let mut total = Totals::default();
            job.members(state).for_each(|ask| total.add(&ask.demand.resources, 1));
            Resources::named(&state.names, total.iter())
        })
    }

    /// Shares of devices or, for a member that asks for none, GPUs as a plain resource.
    #[getter]
    fn gpus(&self) -> PyResult<f64> {
        self.read(|job, state| {
            let plain = GPU_NAMES.map(|name| state.names.get(name));
            let shares = job.members(state).map(|ask| match ask.charge().get(ResourceId::DEVICE) {
                Some(shares) => shares as f64,
                None => plain.iter().find_map(|&it| ask.charge().get(it?)).unwrap_or(0) as f64 * WHOLE as f64,
            });
            shares.sum::<f64>() / WHOLE as f64
        })
    }

    #[getter]
    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let names = |job: &engine::Job, state: &State| -> Vec<_> {
            job.nodes(state).into_iter().map(|node| PyString::new(py, &state.nodes[node].name)).collect()
        };
        PyTuple::new(py, self.read(names)?)
    }

    #[getter]
    fn moving_to<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let names = self.access.with(|owned| {
            let name = |node| PyString::new(py, &owned.engine.state().nodes[node].name);
            Ok(owned.engine.moving_to(self.id).into_iter().map(name).collect::<Vec<_>>())
        });
        PyTuple::new(py, names?)
    }

    /// The application's tags, overridden by those of the first member.
    #[getter]
    fn tags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let tags = PyDict::new(py);
        for (name, value) in self.read(|job, state| state.apps[job.app].spec.tags.clone())? {
            tags.set_item(&*name, &*value)?;
        }
        let first =
            self.read(|job, state| self.access.session().shared.views()?.ask(py, state, job.asks(state)[0]))??;
        tags.update(first.bind(py).getattr("tags")?.cast()?)?;
        Ok(tags)
    }

    /// Jobs compare by arrival, so that a tuple that ends in a job is a sort key without ties.
    fn __lt__(&self, other: &Self) -> PyResult<bool> {
        Ok(self.read(|job, _| job.order_of_arrival())? < other.read(|job, _| job.order_of_arrival())?)
    }

    fn __hash__(&self) -> usize {
        self.id.index()
    }

    fn __repr__(&self) -> String {
        self.read(|job, _| format!("Job(key='{}')", job.key)).unwrap_or_else(|_| "<Job of an earlier plan>".into())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.access.engine)
    }
}
