//! What a plan is given, and acts through.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use moorage_core::Error;
use moorage_core::arena::{JobId, NodeId};
use moorage_core::engine::{Action, Refusal, RefusalCause, Standing, Target};
use moorage_core::time::Time;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyMapping, PyString};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;
use strum::EnumCount;

use super::jobs::JobsThatMayFit;
use super::{Job, Jobs, PlanAccess};
use crate::errors::{InputError, ReentryError, quote, to_python};
use crate::input::{expect, instant, items, text};
use crate::plugins::PythonHost;
use crate::views::{Ask, Blocker, Node, Queue};

type Any<'py> = Bound<'py, PyAny>;

/// Most plans read fewer jobs than this, so their table of views never has to grow.
const USUAL_VIEWS: usize = 28;

/// The cluster as a plan sees it, and its actions. It is valid only during that call.
#[pyclass(frozen, module = "moorage")]
pub struct Cycle {
    pub(super) access: PlanAccess,
    /// One view for each job, so that `is` tells jobs apart.
    views: Mutex<FxHashMap<JobId, Py<Job>>>,
}

impl Cycle {
    pub(super) fn new(access: PlanAccess) -> Self {
        Self { access, views: Mutex::new(FxHashMap::with_capacity_and_hasher(USUAL_VIEWS, Default::default())) }
    }

    pub(super) fn view(&self, py: Python<'_>, id: JobId) -> PyResult<Py<Job>> {
        let views = || self.views.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(view) = views().get(&id) {
            return Ok(view.clone_ref(py));
        }
        // The view is made without the lock, since allocating may run the garbage collector.
        let view = Py::new(py, Job { access: self.access.clone_ref(py), id })?;
        views().insert(id, view.clone_ref(py));
        Ok(view)
    }

    fn id_of(&self, job: &Any<'_>) -> PyResult<JobId> {
        let not_a_job = |_| InputError::new_err(format!("{} is not a job from pending() or running()", quote(job)));
        let Job { access, id } = job.cast::<Job>().map_err(not_a_job)?.get();
        if access.plan == self.access.plan && access.engine.is(&self.access.engine) {
            return Ok(*id);
        }
        Err(ReentryError::new_err("that job is from another call of plan(); keep its key instead"))
    }

    fn node_id(&self, node: &Any<'_>) -> PyResult<NodeId> {
        let id = if node.is_instance_of::<PyString>() { None } else { node.getattr_opt("id")? };
        let id = text(id.as_ref().unwrap_or(node), "a node or its id")?;
        self.access.with(|it| it.engine.state().nodes.find(id).ok_or_else(|| to_python(Error::not_found("node", id))))
    }

    /// Read `nodes`: one node, several, or a mapping from each member or its key to a node.
    fn target(&self, job: JobId, nodes: Option<&Any<'_>>) -> PyResult<Target> {
        let Some(nodes) = nodes else { return Ok(Target::Anywhere) };
        if nodes.is_instance_of::<PyString>() || nodes.is_instance_of::<Node>() {
            return Ok(Target::Among(vec![self.node_id(nodes)?]));
        }
        let Ok(by_member) = nodes.cast::<PyMapping>() else {
            return items(nodes, "nodes")?
                .iter()
                .map(|it| self.node_id(it))
                .collect::<PyResult<_>>()
                .map(Target::Among);
        };
        let members = self.access.with(|owned| {
            let (engine, state) = (&owned.engine, owned.engine.state());
            Ok(engine.job(job).asks(state).into_iter().map(|it| (state.asks[it].key.clone(), it)).collect())
        });
        let members: FxHashMap<_, _> = members?;
        let entry = |item: Any<'_>| {
            let (member, node): (Any<'_>, Any<'_>) = item.extract()?;
            let key =
                member.cast::<Ask>().map_or_else(|_| text(&member, "a member's key"), |it| Ok(&*it.get().ask.key))?;
            let ask =
                members.get(key).ok_or_else(|| InputError::new_err(format!("'{key}' is not a member of the job")));
            Ok((*ask?, self.node_id(&node)?))
        };
        by_member.items()?.iter().map(entry).collect::<PyResult<_>>().map(Target::Exactly)
    }

    fn act<'py>(
        &self,
        job: &Any<'py>,
        nodes: Option<&Any<'py>>,
        action: impl FnOnce(&mut moorage_core::Engine, &mut PythonHost, JobId, &Target) -> Action,
    ) -> PyResult<Any<'py>> {
        let (py, id) = (job.py(), self.id_of(job)?);
        let target = self.target(id, nodes)?;
        let done = self.access.with_host(py, |engine, host| {
            let done = action(engine, host, id, &target)?;
            if done.as_ref().is_err_and(|it| matches!(it.cause, RefusalCause::Nodes | RefusalCause::Quota)) {
                engine.note_lack_of_room();
            }
            Ok(done)
        });
        match done? {
            Ok(()) => Ok(PyBool::new(py, true).to_owned().into_any()),
            Err(refusal) => refusal_to_python(py, &refusal),
        }
    }
}

fn refusal_to_python<'py>(py: Python<'py>, refusal: &Refusal) -> PyResult<Any<'py>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    /// A refusal is immutable, so those that have only a cause are made once.
    static BY_CAUSE: [PyOnceLock<Py<PyAny>>; RefusalCause::COUNT] = [const { PyOnceLock::new() }; RefusalCause::COUNT];
    let make = || {
        let (cause, until): (&str, _) = (refusal.cause.into(), refusal.until.map(Time::as_seconds));
        let arguments = (cause, refusal.to_string(), refusal.detail.as_deref(), until);
        CLASS.import(py, "moorage.framework.refusal", "Refusal")?.call1(arguments)
    };
    if refusal.detail.is_some() || refusal.until.is_some() {
        return make();
    }
    Ok(BY_CAUSE[refusal.cause as usize].get_or_try_init(py, || make().map(Bound::unbind))?.bind(py).clone())
}

#[pymethods]
impl Cycle {
    #[getter]
    fn now(&self) -> PyResult<f64> {
        self.access.with(|owned| Ok(owned.engine.state().now.as_seconds()))
    }

    fn pending(this: &Bound<'_, Self>) -> PyResult<Jobs> {
        Jobs::new(this, Standing::Pending)
    }

    #[pyo3(signature = (after=None))]
    fn may_fit(this: &Bound<'_, Self>, after: Option<&Any<'_>>) -> PyResult<JobsThatMayFit> {
        JobsThatMayFit::new(this, after.map(|job| this.get().id_of(job)).transpose()?)
    }

    fn running(this: &Bound<'_, Self>) -> PyResult<Jobs> {
        Jobs::new(this, Standing::Running)
    }

    fn running_on(&self, node: &Any<'_>) -> PyResult<Vec<Py<Job>>> {
        let id = self.node_id(node)?;
        let jobs = self.access.with(|owned| Ok(owned.engine.jobs_on(id)))?;
        jobs.into_iter().map(|job| self.view(node.py(), job)).collect()
    }

    #[pyo3(signature = (job=None))]
    fn nodes(&self, py: Python<'_>, job: Option<&Any<'_>>) -> PyResult<Vec<Py<Node>>> {
        let Some(job) = job.map(|job| self.id_of(job)).transpose()? else {
            return self.access.with(|_| Ok(())).and_then(|()| self.access.engine.get().nodes(py));
        };
        let nodes = self.access.with_host(py, |engine, host| engine.nodes_for_job(host, job))?;
        self.access.with(|owned| {
            let mut views = self.access.session().shared.views()?;
            nodes.into_iter().map(|node| views.node(py, owned.engine.state(), node)).collect()
        })
    }

    fn fits_in_total(&self, job: &Any<'_>) -> PyResult<bool> {
        let id = self.id_of(job)?;
        self.access.with(|owned| Ok(owned.engine.fits_in_total(id)))
    }

    fn queues(&self, py: Python<'_>) -> PyResult<Vec<Queue>> {
        self.access.with(|_| Ok(())).and_then(|()| self.access.engine.get().queues(py))
    }

    #[pyo3(signature = (job, nodes=None))]
    fn start<'py>(&self, job: &Any<'py>, nodes: Option<&Any<'py>>) -> PyResult<Any<'py>> {
        self.act(job, nodes, |engine, host, job, target| engine.start_job(host, job, target))
    }

    fn evict<'py>(&self, job: &Any<'py>) -> PyResult<Any<'py>> {
        self.act(job, None, |engine, host, job, _| engine.evict_job(host, job))
    }

    #[pyo3(name = "move", signature = (job, nodes=None))]
    fn move_job<'py>(&self, job: &Any<'py>, nodes: Option<&Any<'py>>) -> PyResult<Any<'py>> {
        self.act(job, nodes, |engine, host, job, target| engine.move_job(host, job, target))
    }

    #[pyo3(signature = (job, members, nodes=None))]
    fn resize<'py>(&self, job: &Any<'py>, members: &Any<'py>, nodes: Option<&Any<'py>>) -> PyResult<Any<'py>> {
        let members = usize::try_from(expect::<i64>(members, "members", "an integer")?).unwrap_or(0);
        self.act(job, nodes, |engine, host, job, target| engine.resize_job(host, job, members, target))
    }

    fn trial(&self, py: Python<'_>) -> PyResult<Trial> {
        self.access.with(|_| Ok(()))?;
        let (depth, is_kept, has_ended) = Default::default();
        Ok(Trial { access: self.access.clone_ref(py), depth, is_kept, has_ended })
    }

    fn earliest_start(&self, job: &Any<'_>) -> PyResult<f64> {
        let id = self.id_of(job)?;
        let time = self.access.with_host(job.py(), |engine, host| engine.earliest_start(host, id))?;
        Ok(time.map_or(f64::INFINITY, Time::as_seconds))
    }

    fn why_pending(&self, job: &Any<'_>) -> PyResult<Vec<Blocker>> {
        let (py, id) = (job.py(), self.id_of(job)?);
        let blockers = self.access.with_host(py, |engine, host| engine.why_job_waits(host, id))?;
        self.access.with(|it| {
            blockers.into_iter().map(|each| Blocker::from_engine(py, &it.engine.state().names, each)).collect()
        })
    }

    /// Infinity is never, so that a time worked out from a missing estimate needs no special case.
    fn wake_at(&self, time: &Any<'_>) -> PyResult<()> {
        let is_never = time.extract::<f64>().is_ok_and(|it| it > Time::LIMIT.as_seconds());
        let time = (!is_never).then(|| instant(time, "time")).transpose()?;
        self.access.with(|owned| {
            time.into_iter().for_each(|time| owned.engine.wake_at(time));
            Ok(())
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.views.try_lock().map_or(Ok(()), |views| views.values().try_for_each(|view| visit.call(view)))?;
        visit.call(&self.access.engine)
    }
}

/// A block of a plan whose actions are undone at its end, unless `commit` has been called.
#[pyclass(frozen, module = "moorage")]
pub struct Trial {
    access: PlanAccess,
    depth: OnceLock<usize>,
    is_kept: AtomicBool,
    has_ended: AtomicBool,
}

impl Trial {
    fn open_depth(&self) -> PyResult<usize> {
        let depth = self.depth.get().filter(|_| !self.has_ended.load(Ordering::Relaxed));
        depth.copied().ok_or_else(|| InputError::new_err("a trial is open only inside `with cycle.trial() as trial:`"))
    }
}

#[pymethods]
impl Trial {
    fn commit(&self) -> PyResult<()> {
        self.access.with(|_| self.open_depth().map(|_| self.is_kept.store(true, Ordering::Relaxed)))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let Self { access, depth, .. } = this.get();
        if depth.get().is_some() {
            return Err(InputError::new_err("a trial is used once; call cycle.trial() again"));
        }
        access.with(|owned| Ok(depth.get_or_init(|| owned.engine.begin_trial())))?;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Any<'_>) -> PyResult<()> {
        let (depth, is_kept) = (self.open_depth()?, self.is_kept.load(Ordering::Relaxed));
        self.has_ended.store(true, Ordering::Relaxed);
        self.access.with_host(_exception.py(), |engine, host| engine.end_trial(host, depth, is_kept))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.access.engine)
    }
}
