//! Queries, which change no decision.

use std::collections::BTreeMap;

use moorage_core::Error;
use moorage_core::arena::{AskId, Id, NodeId};
use moorage_core::ask::Status;
use moorage_core::state::State;
use moorage_core::time::Time;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{Any, Engine};
use crate::errors::{AuditError, InputError, to_python};
use crate::input::{expect, text};
use crate::session::Owned;
use crate::views::{App, Ask, Blocker, Node, Queue, Verdict};

pub(super) fn find_ask(state: &State, key: &Any<'_>) -> PyResult<AskId> {
    let key = text(key, "key")?;
    state.asks.find(key).ok_or_else(|| to_python(Error::not_found("key", key)))
}

fn find_pending(state: &State, key: &Any<'_>) -> PyResult<AskId> {
    let ask = Some(find_ask(state, key)?).filter(|&ask| state.asks[ask].status == Status::Pending);
    ask.ok_or_else(|| InputError::new_err(format!("ask '{key}' is not pending")))
}

#[pymethods]
impl Engine {
    #[expect(clippy::type_complexity)]
    fn changes(&self, py: Python<'_>, cursor: u64) -> PyResult<(u64, Vec<(usize, Option<Py<Node>>)>)> {
        self.0.read(|state| {
            let (mut views, changes) = (self.0.shared.views()?, state.nodes.changes());
            let view =
                |id: NodeId| Ok((id.index(), state.nodes.get(id).map(|_| views.node(py, state, id)).transpose()?));
            Ok((changes.clock(), changes.since(cursor).map(view).collect::<PyResult<_>>()?))
        })
    }

    fn verdicts(&self, key: &Any<'_>) -> PyResult<Vec<Verdict>> {
        self.0.write(key.py(), |owned| {
            let ask = find_pending(owned.engine.state(), key)?;
            let verdicts = owned.with_host(key.py(), &self.0.shared, |engine, host| engine.verdicts(host, ask))?;
            verdicts.into_iter().map(|verdict| Verdict::new(key.py(), owned.engine.state(), verdict)).collect()
        })
    }

    fn plan_preemption(&self, key: &Any<'_>) -> PyResult<Option<(String, Vec<String>)>> {
        self.0.write(key.py(), |owned| {
            let ask = find_pending(owned.engine.state(), key)?;
            let attempt =
                owned.with_host(key.py(), &self.0.shared, |engine, host| engine.plan_preemption(host, ask))?;
            let (state, key) = (owned.engine.state(), |ask: AskId| owned.engine.state().asks[ask].key.to_string());
            Ok(attempt
                .map(|(node, victims)| (state.nodes[node].name.to_string(), victims.into_iter().map(key).collect())))
        })
    }

    fn preview<'py>(this: &Bound<'py, Self>, keys: Vec<Any<'py>>, call: &Any<'py>) -> PyResult<Any<'py>> {
        let asks =
            this.get().0.read(|state| keys.iter().map(|key| find_ask(state, key)).collect::<PyResult<Vec<_>>>())?;
        crate::plan::preview(this, &asks, call)
    }

    fn now(&self) -> PyResult<f64> {
        self.0.read(|state| Ok(state.now.as_seconds()))
    }

    fn next_deadline(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.0.write(py, |owned| Ok(owned.engine.next_deadline().map(Time::as_seconds)))
    }

    fn node(&self, id: &Any<'_>) -> PyResult<Py<Node>> {
        let (py, id) = (id.py(), text(id, "a node's id")?);
        self.0.read(|state| {
            let node = state.nodes.find(id).ok_or_else(|| to_python(Error::not_found("node", id)))?;
            self.0.shared.views()?.node(py, state, node)
        })
    }

    pub fn nodes(&self, py: Python<'_>) -> PyResult<Vec<Py<Node>>> {
        self.0.read(|state| {
            let mut views = self.0.shared.views()?;
            state.nodes.in_order().into_iter().map(|node| views.node(py, state, node)).collect()
        })
    }

    fn app(&self, id: &Any<'_>) -> PyResult<App> {
        let (py, id) = (id.py(), text(id, "an application's id")?);
        self.0
            .read(|it| App::new(py, it, it.find_app(id).ok_or_else(|| to_python(Error::not_found("application", id)))?))
    }

    fn apps(&self, py: Python<'_>) -> PyResult<Vec<App>> {
        self.0.read(|state| {
            let mut apps = state.apps.ids();
            apps.sort_unstable_by_key(|&app| state.apps[app].arrival);
            apps.into_iter().map(|app| App::new(py, state, app)).collect()
        })
    }

    fn queue(&self, py: Python<'_>, path: &Any<'_>, partition: &Any<'_>) -> PyResult<Option<Queue>> {
        let (path, partition) =
            (&expect::<String>(path, "path", "text")?.to_lowercase(), text(partition, "partition")?);
        self.0.read(|state| {
            let queue = state.find_partition(partition).and_then(|partition| state.queues.find(partition, path));
            queue.map(|queue| Queue::new(py, state, queue)).transpose()
        })
    }

    pub fn queues(&self, py: Python<'_>) -> PyResult<Vec<Queue>> {
        self.0.read(|state| {
            let queues = state.partitions.iter().flat_map(|(_, partition)| state.queues.subtree(partition.root));
            queues.map(|queue| Queue::new(py, state, queue)).collect()
        })
    }

    fn find(&self, key: &Any<'_>) -> PyResult<Py<Ask>> {
        self.0.read(|state| self.0.shared.views()?.ask(key.py(), state, find_ask(state, key)?))
    }

    fn pending(&self, py: Python<'_>) -> PyResult<Vec<Py<Ask>>> {
        self.0.read(|state| {
            let mut views = self.0.shared.views()?;
            state.pending_in_order().into_iter().map(|ask| views.ask(py, state, ask)).collect()
        })
    }

    fn why_pending(&self, key: &Any<'_>) -> PyResult<Vec<Blocker>> {
        let py = key.py();
        self.0.write(py, |owned| {
            let ask = find_ask(owned.engine.state(), key)?;
            let blockers = owned.with_host(py, &self.0.shared, |engine, host| engine.why_pending(host, ask))?;
            blockers.into_iter().map(|blocker| Blocker::from_engine(py, &owned.engine.state().names, blocker)).collect()
        })
    }

    fn refusals(&self, key: &Any<'_>) -> PyResult<Vec<(String, u64)>> {
        self.0.write(key.py(), |Owned { engine, .. }| {
            let refusals = engine.refusals(find_ask(engine.state(), key)?);
            Ok(refusals.iter().map(|(reason, count)| (reason.to_string(), *count)).collect())
        })
    }

    fn scores<'py>(&self, key: &Any<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (py, by_node) = (key.py(), PyDict::new(key.py()));
        self.0.write(py, |owned| {
            let ask = find_pending(owned.engine.state(), key)?;
            let rows = owned.with_host(py, &self.0.shared, |engine, host| engine.scores(host, ask))?;
            let state = owned.engine.state();
            for (node, scores) in rows {
                let by_plugin = scores.into_iter().map(|(plugin, score)| (&*state.pipeline.plugin(plugin).name, score));
                by_node.set_item(&*state.nodes[node].name, pyo3::types::IntoPyDict::into_py_dict(by_plugin, py)?)?;
            }
            Ok(by_node)
        })
    }

    fn stats(&self, py: Python<'_>) -> PyResult<BTreeMap<&'static str, usize>> {
        let stats = self.0.write(py, |owned| Ok(owned.engine.stats()))?;
        Ok(BTreeMap::from([
            ("attempts", stats.attempts),
            ("nodes_evaluated", stats.nodes_evaluated),
            ("scans", stats.scans),
            ("rankings", stats.rankings),
            ("cached_cells", stats.cached_cells),
            ("holds", stats.holds),
            ("backfills", stats.backfills),
            ("reservations", stats.reservations),
        ]))
    }

    fn audit(&self, py: Python<'_>) -> PyResult<()> {
        self.0.write(py, |owned| owned.engine.audit().map_err(|found| AuditError::new_err(found.to_string())))
    }
}
