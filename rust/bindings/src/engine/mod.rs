//! The calls behind `moorage.Scheduler`. Those here set the engine up and make it decide.

mod claims;
mod kube;
mod overview;
mod queries;
mod reports;

use std::time::{Duration, Instant};

use moorage_core::arena::{Id, PluginId};
use moorage_core::engine::Options;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};

use crate::errors::to_python;
use crate::input::{expect, flag, read_config, span, text};
use crate::plan::run_plans;
use crate::plugins::{DetachedHost, Plugins};
use crate::session::{Owned, Session, Shared, lend};
use crate::views::output_to_python;

pub use claims::Claim;

type Any<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "moorage._core")]
pub struct Engine(Session);

impl Engine {
    pub fn session(&self) -> &Session {
        &self.0
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(full_scan: &Any<'_>, events: bool, cache_cells: &Any<'_>) -> PyResult<Self> {
        let (full_scan, cache_cells) =
            (flag(full_scan, "full_scan")?, expect(cache_cells, "cache_cells", "0 or more")?);
        let engine = moorage_core::Engine::new(Options { full_scan, events, cache_cells });
        Ok(Self(Session::new(engine, Shared::default())))
    }

    /// A copy of the engine, which is entered in the `memo` of `copy.deepcopy`. See `Plugins::copied` for `copy`.
    ///
    /// Labels and data are entered as their own copies, so that plugins and views go on meaning the same objects.
    fn fork<'py>(this: &Bound<'py, Self>, memo: &Bound<'py, PyDict>, copy: &Any<'py>) -> PyResult<Bound<'py, Self>> {
        let (py, session) = (this.py(), &this.get().0);
        session.write(py, |owned| {
            let shared = session.shared.clone_ref(py)?;
            shared.views()?.attached(py).try_for_each(|it| memo.set_item(it.as_ptr().addr(), it))?;
            let fork = Bound::new(py, Self(Session::new(owned.engine.clone(), shared)))?;
            memo.set_item(this.as_ptr().addr(), &fork)?;
            let plugins = lend(owned.engine.state(), || owned.plugins.copied(py, |it, name| copy.call1((it, name))))?;
            fork.get().0.write(py, |forked| Ok(std::mem::replace(&mut forked.plugins, plugins)))?;
            Ok(fork)
        })
    }

    fn configure(&self, config: &Any<'_>, pipeline: Option<&Any<'_>>) -> PyResult<()> {
        let py = config.py();
        self.0.write(py, |owned| {
            let (levels, layouts) = crate::input::read_topology(config)?;
            let config = read_config(&mut owned.engine, config)?;
            let (plugins, pipeline) = pipeline.map(|it| Plugins::read(&mut owned.engine, it)).transpose()?.unzip();
            owned.engine.configure(config, pipeline).map_err(to_python)?;
            let was_indexed = owned.plugins.needs_index;
            plugins.into_iter().for_each(|plugins| owned.plugins = plugins);
            owned.engine.configure_topology(&levels, layouts);
            self.fill_new_trees(py, &mut owned.engine)?;
            if owned.plugins.needs_index && !was_indexed {
                crate::kube::describe_all(py, &mut owned.engine, &*self.0.shared.views()?)?;
            }
            Ok(())
        })
    }

    fn advance(&self, seconds: &Any<'_>) -> PyResult<()> {
        self.0.write(seconds.py(), |owned| owned.engine.advance(span(seconds, "seconds")?).map_err(to_python))
    }

    fn schedule(this: &Bound<'_, Self>) -> PyResult<()> {
        run_plans(this)?;
        this.get().schedule_while(this.py(), |_| true).map(drop)
    }

    /// Pause the cycle after the step that reaches either bound. Returns the number of steps taken.
    fn schedule_slice(this: &Bound<'_, Self>, seconds: f64, steps: usize) -> PyResult<usize> {
        let (start, limit) = (Instant::now(), Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        run_plans(this)?;
        this.get().schedule_while(this.py(), |taken| taken < steps && limit.is_none_or(|limit| start.elapsed() < limit))
    }

    fn is_paused(&self, py: Python<'_>) -> PyResult<bool> {
        self.0.write(py, |owned| Ok(owned.engine.is_paused()))
    }

    fn is_interrupted(&self, py: Python<'_>) -> PyResult<bool> {
        self.0.write(py, |owned| Ok(owned.engine.is_interrupted()))
    }

    fn heartbeat(&self) -> usize {
        self.0.shared.heartbeat()
    }

    fn take_output(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        self.0.write(py, |Owned { engine, .. }| {
            engine.take_output().into_iter().map(|output| output_to_python(py, &engine.state().names, output)).collect()
        })
    }

    fn invalidate(&self, plugin: usize, node: Option<&Any<'_>>) -> PyResult<()> {
        let node = node.map(|it| text(it, "a node's id")).transpose()?;
        self.0.shared.invalidate(PluginId::new(plugin), node.map(Into::into));
        Ok(())
    }

    /// Run a hook, or other Python, that may read the scheduler but not change it.
    fn run_read_only<'py>(&self, call: &Any<'py>) -> PyResult<Any<'py>> {
        self.0.write(call.py(), |owned| lend(owned.engine.state(), || call.call0()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }

    fn __clear__(&self) {
        self.0.clear();
    }
}

impl Engine {
    fn schedule_while(&self, py: Python<'_>, go_on: impl Fn(usize) -> bool + Sync) -> PyResult<usize> {
        self.0.write(py, |owned| {
            if owned.plugins.has_hooks() {
                return owned.with_host(py, &self.0.shared, |engine, host| engine.schedule_while(host, &go_on));
            }
            self.0.shared.take_invalidations();
            py.detach(|| DetachedHost::run(&self.0.shared, |host| owned.engine.schedule_while(host, &go_on)))
        })
    }
}
