//! Running the `plan` hook. The engine is not locked meanwhile, so that each call on the `Cycle` can lock it in turn.

mod cycle;
mod job;
mod jobs;

use moorage_core::arena::{AskId, PluginId};
use moorage_core::host::Fault;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pub use cycle::{Cycle, Trial};
pub use job::Job;
pub use jobs::Jobs;

use crate::engine::Engine;
use crate::errors::PluginError;
use crate::plugins::PythonHost;
use crate::session::{Owned, Session};

shared_by_copies!(Cycle, Job, Jobs);

/// Access to the engine for one call of a plan. It is refused once that call has ended.
struct PlanAccess {
    engine: Py<Engine>,
    plan: u64,
}

impl PlanAccess {
    fn clone_ref(&self, py: Python<'_>) -> Self {
        Self { engine: self.engine.clone_ref(py), plan: self.plan }
    }

    fn session(&self) -> &Session {
        self.engine.get().session()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Owned) -> PyResult<T>) -> PyResult<T> {
        work(&mut *self.session().lock_for_plan(self.plan)?)
    }

    /// Make a call that may run other hooks.
    fn with_host<T>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut moorage_core::Engine, &mut PythonHost) -> moorage_core::host::Answer<T>,
    ) -> PyResult<T> {
        self.with(|owned| owned.with_host(py, &self.session().shared, work))
    }
}

/// Run the plans that are due. This precedes every cycle.
pub fn run_plans(engine: &Bound<'_, Engine>) -> PyResult<()> {
    let (py, session) = (engine.py(), engine.get().session());
    let prepare = |owned: &mut Owned| match owned.plugins.has_plans() {
        true => owned.with_host(py, &session.shared, |engine, host| engine.prepare_plans(host)),
        false => Ok(false),
    };
    if !session.write(py, prepare)? {
        return Ok(());
    }
    let begin = |owned: &mut Owned| {
        Ok(owned.engine.begin_plan().map(|it| (it, owned.plugins.plan_of(py, it), session.begin_plan())))
    };
    while let Some((plugin, hook, plan)) = session.write(py, begin)? {
        let planned = Py::new(py, Cycle::new(PlanAccess { engine: engine.clone().unbind(), plan }))
            .and_then(|cycle| hook.call1(py, (cycle,)));
        let fault = planned.as_ref().err().map(|error| match error.is_instance_of::<PyException>(py) {
            true => Fault::Plugin,
            false => Fault::Interrupt,
        });
        let ended = session
            .end_plan(py, |owned| owned.with_host(py, &session.shared, |engine, host| engine.end_plan(host, fault)));
        planned.map_err(|error| describe(py, session, plugin, error)).and(ended)?;
    }
    Ok(())
}

/// Give `call` a cycle and the jobs of these asks, and undo all that it does.
pub fn preview<'py>(
    engine: &Bound<'py, Engine>,
    asks: &[AskId],
    call: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, session) = (engine.py(), engine.get().session());
    let (jobs, plan) = session.write(py, |owned| {
        let jobs = owned.with_host(py, &session.shared, |engine, host| Ok(engine.begin_preview(host, asks)))?;
        Ok((jobs, session.begin_plan()))
    })?;
    let result = Py::new(py, Cycle::new(PlanAccess { engine: engine.clone().unbind(), plan })).and_then(|cycle| {
        let jobs = jobs.into_iter().map(|job| job.map(|job| cycle.get().view(py, job)).transpose());
        call.call1((&cycle, jobs.collect::<PyResult<Vec<_>>>()?))
    });
    let ended =
        session.end_plan(py, |owned| owned.with_host(py, &session.shared, |engine, host| engine.end_preview(host)));
    result.and_then(|result| ended.map(|()| result))
}

/// The fault of another hook, which the plan has let through, already names its plugin.
fn describe(py: Python<'_>, session: &Session, plugin: PluginId, cause: PyErr) -> PyErr {
    if !cause.is_instance_of::<PyException>(py) || cause.is_instance_of::<PluginError>(py) {
        return cause;
    }
    let described = session.read(|state| Ok(state.pipeline.plugin(plugin).name.to_string())).and_then(|name| {
        let arguments = (name, "plan", py.None(), py.None(), cause.into_value(py));
        py.import("moorage.errors")?.call_method1("plugin_fault", arguments)
    });
    described.map_or_else(|error| error, PyErr::from_value)
}
