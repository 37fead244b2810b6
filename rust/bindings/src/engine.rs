//! The calls behind `moorage.Scheduler`.

use std::collections::BTreeMap;

use moorage_core::Error;
use moorage_core::arena::{AskId, Id, NodeId, PluginId};
use moorage_core::ask::Status;
use moorage_core::engine::{Destination, Options};
use moorage_core::host::Host;
use moorage_core::state::State;
use moorage_core::time::Time;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit};

use crate::errors::{AuditError, InputError, to_python};
use crate::input::{
    AskFields, Bulk, NodeFields, check_work_fields, expect, flag, items, read_app, read_config, read_queue_settings,
    read_termination, span, text,
};
use crate::plugins::{DetachedHost, Plugins};
use crate::session::{Owned, Session};
use crate::views::{App, Ask, Attachments, Blocker, Node, Queue, Verdict, Views, output_to_python};

type Any<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "moorage._core")]
pub struct Engine(Session);

fn find_ask(state: &State, key: &Any<'_>) -> PyResult<AskId> {
    let key = text(key, "key")?;
    state.asks.find(key).ok_or_else(|| to_python(Error::not_found("key", key)))
}

fn find_pending(state: &State, key: &Any<'_>) -> PyResult<AskId> {
    let ask = Some(find_ask(state, key)?).filter(|&ask| state.asks[ask].status == Status::Pending);
    ask.ok_or_else(|| InputError::new_err(format!("ask '{key}' is not pending")))
}

/// Tell the engine these nodes' values of the attributes that gangs keep within.
fn report_domains(py: Python<'_>, engine: &mut moorage_core::Engine, views: &Views, nodes: &[NodeId]) -> PyResult<()> {
    for attribute in engine.state().topologies.attributes().cloned().collect::<Vec<_>>() {
        for &node in nodes {
            engine.set_domain(&attribute, node, views.attribute(py, node, &attribute)?);
        }
    }
    Ok(())
}

impl Engine {
    fn attach(&self, py: Python<'_>, owned: &mut Owned, asks: &[AskId], attachments: &Attachments) -> PyResult<()> {
        owned.forget_dropped(&self.0.shared)?;
        if !attachments.is_empty() {
            let mut views = self.0.shared.views()?;
            asks.iter().for_each(|&ask| views.attach_to_ask(ask, attachments.clone_ref(py)));
        }
        Ok(())
    }

    /// Plugins that keep books of their own must hear of work that already runs, though they cannot refuse it.
    fn reserve_recovered(
        &self,
        py: Python<'_>,
        owned: &mut Owned,
        asks: impl IntoIterator<Item = AskId>,
    ) -> PyResult<()> {
        let reserve = |ask: AskId| {
            let Some(node) = owned.engine.state().asks[ask].node() else { return Ok(()) };
            owned.with_host(py, &self.0.shared, |engine, host| {
                host.begin();
                host.reserve(engine.state(), ask, &[], node).map(drop)
            })
        };
        // A fault keeps none of the others from being told.
        let outcomes: Vec<_> = asks.into_iter().map(reserve).collect();
        outcomes.into_iter().collect()
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(full_scan: &Any<'_>, events: bool, cache_cells: &Any<'_>) -> PyResult<Self> {
        let (full_scan, cache_cells) =
            (flag(full_scan, "full_scan")?, expect(cache_cells, "cache_cells", "0 or more")?);
        Ok(Self(Session::new(moorage_core::Engine::new(Options { full_scan, events, cache_cells }))))
    }

    fn configure(&self, config: &Any<'_>, pipeline: Option<&Any<'_>>) -> PyResult<()> {
        self.0.change(config.py(), |owned| {
            let config = read_config(&mut owned.engine, config)?;
            let (plugins, pipeline) = pipeline.map(|it| Plugins::read(&mut owned.engine, it)).transpose()?.unzip();
            owned.engine.configure(config, pipeline).map_err(to_python)?;
            plugins.into_iter().for_each(|plugins| owned.plugins = plugins);
            Ok(())
        })
    }

    fn add_nodes(&self, nodes: &Any<'_>) -> PyResult<()> {
        let (py, nodes) = (nodes.py(), items(nodes, "nodes")?);
        self.0.change(py, |Owned { engine, .. }| {
            let read = nodes.iter().map(|node| NodeFields::read_new(engine, node));
            let (specs, attachments): (_, Vec<_>) = read.collect::<PyResult<_>>()?;
            let mut views = self.0.shared.views()?;
            let added = engine.add_nodes(specs).map_err(to_python)?;
            added.iter().zip(attachments).for_each(|(&node, attachments)| views.attach_to_node(node, attachments));
            report_domains(py, engine, &views, &added)
        })
    }

    fn update_node(&self, id: &Any<'_>, fields: &Any<'_>) -> PyResult<()> {
        self.0.change(id.py(), |Owned { engine, .. }| {
            let id = text(id, "a node's id")?;
            let NodeFields { offer, attachments, .. } = NodeFields::read(engine, id, fields)?;
            let (mut views, node) = (self.0.shared.views()?, engine.update_node(id, offer).map_err(to_python)?);
            views.attach_to_node(node, attachments);
            report_domains(fields.py(), engine, &views, &[node])
        })
    }

    fn set_drained(&self, id: &Any<'_>, drained: bool) -> PyResult<()> {
        self.0.change(id.py(), |owned| owned.engine.set_drained(text(id, "a node's id")?, drained).map_err(to_python))
    }

    fn remove_node(&self, id: &Any<'_>) -> PyResult<()> {
        self.0.change(id.py(), |Owned { engine, .. }| {
            self.0.shared.views()?.forget_node(engine.remove_node(text(id, "a node's id")?).map_err(to_python)?);
            Ok(())
        })
    }

    fn occupy<'py>(&self, key: &Any<'py>, node: &Any<'py>, resources: &Any<'py>, options: &Any<'py>) -> PyResult<()> {
        self.0.change(key.py(), |owned| {
            text(node, "node")?;
            check_work_fields(options)?;
            let mut fields = AskFields::default();
            for (name, value) in [("key", key), ("node", node), ("resources", resources)] {
                fields.set(&mut owned.engine, name, value)?;
            }
            fields.set_all(&mut owned.engine, options)?;
            let (key, spec, attachments) = fields.finish(&mut owned.engine, true)?;
            let ask = owned.engine.occupy(key, &spec).map_err(to_python)?;
            self.attach(node.py(), owned, &[ask], &attachments)
        })
    }

    fn vacate(&self, key: &Any<'_>) -> PyResult<bool> {
        self.0.change(key.py(), |owned| Ok(owned.engine.vacate(text(key, "key")?)))
    }

    /// `place` runs once the fields are known to be sound, and may look at the queues.
    fn add_app(&self, fields: &Any<'_>, place: &Any<'_>) -> PyResult<()> {
        self.0.change(fields.py(), |Owned { engine, .. }| {
            let (spec, partition) = read_app(engine, fields)?;
            let placed = crate::session::lend(engine.state(), || place.call0())?;
            let destination = if placed.is_instance_of::<PyString>() {
                Err(placed.extract()?)
            } else {
                let (leaf, settings): (String, Option<Any<'_>>) = placed.extract()?;
                let create = settings.map(|settings| read_queue_settings(engine, &settings)).transpose()?;
                Ok(Destination { partition, leaf: leaf.into(), create })
            };
            if spec.gang.as_ref().and_then(|gang| gang.topology.clone()).is_some_and(|it| engine.track_topology(it)) {
                let nodes: Vec<_> = engine.state().nodes.iter().map(|(node, _)| node).collect();
                report_domains(fields.py(), engine, &*self.0.shared.views()?, &nodes)?;
            }
            engine.add_app(spec, destination);
            Ok(())
        })
    }

    fn remove_app(&self, id: &Any<'_>) -> PyResult<bool> {
        self.0.change(id.py(), |owned| Ok(owned.engine.remove_app(text(id, "an application's id")?)))
    }

    fn fail_app(&self, id: &Any<'_>) -> PyResult<bool> {
        self.0.change(id.py(), |owned| Ok(owned.engine.fail_app(text(id, "an application's id")?)))
    }

    fn ask<'py>(&self, key: &Any<'py>, app: &Any<'py>, resources: &Any<'py>, options: &Any<'py>) -> PyResult<()> {
        let py = key.py();
        self.0.change(py, |owned| {
            let mut fields = AskFields::default();
            for (name, value) in [("key", key), ("app", app), ("resources", resources)] {
                fields.set(&mut owned.engine, name, value)?;
            }
            fields.set_all(&mut owned.engine, options)?;
            let (key, spec, attachments) = fields.finish(&mut owned.engine, false)?;
            let Some(ask) = owned.engine.submit(key, &spec).map_err(to_python)? else { return Ok(()) };
            self.attach(py, owned, &[ask], &attachments)?;
            spec.running.map_or(Ok(()), |_| self.reserve_recovered(py, owned, [ask]))
        })
    }

    fn ask_many<'py>(&self, asks: &Any<'py>, common: &Any<'py>) -> PyResult<()> {
        let (py, asks) = (asks.py(), items(asks, "asks")?);
        self.0.change(py, |owned| {
            let (bulk, mut recovered) = (Bulk::read(&mut owned.engine, &asks, common)?, Vec::new());
            for (keys, spec, attachments) in bulk.runs() {
                let asks = owned.engine.submit_checked(keys, spec);
                self.attach(py, owned, &asks, attachments)?;
                if spec.running.is_some() {
                    recovered.extend(asks);
                }
            }
            self.reserve_recovered(py, owned, recovered)
        })
    }

    fn release(&self, keys: &Any<'_>, app: &Any<'_>, termination: &Any<'_>) -> PyResult<usize> {
        let (keys, termination) = (items(keys, "keys")?, read_termination(termination)?);
        let keys = keys.iter().map(|key| text(key, "key")).collect::<PyResult<Vec<_>>>()?;
        let owner = (!app.is_none()).then(|| text(app, "app")).transpose()?;
        self.0.change(app.py(), |Owned { engine, .. }| {
            keys.iter().map(|key| engine.release(key, owner, termination).map(usize::from).map_err(to_python)).sum()
        })
    }

    fn confirm(&self, key: &Any<'_>) -> PyResult<usize> {
        let one = (!key.is_none()).then(|| text(key, "key")).transpose()?;
        self.0.change(key.py(), |owned| Ok(owned.engine.confirm(one)))
    }

    fn refuse(&self, key: &Any<'_>, reason: &Any<'_>) -> PyResult<bool> {
        self.0.change(key.py(), |owned| {
            Ok(owned.engine.refuse(text(key, "key")?, reason.str()?.to_string_lossy().into()))
        })
    }

    fn advance(&self, seconds: &Any<'_>) -> PyResult<()> {
        self.0.change(seconds.py(), |owned| owned.engine.advance(span(seconds, "seconds")?).map_err(to_python))
    }

    fn schedule(&self, py: Python<'_>) -> PyResult<()> {
        self.0.change(py, |owned| {
            if owned.plugins.has_hooks() {
                return owned.with_host(py, &self.0.shared, |engine, host| engine.schedule(host));
            }
            self.0.shared.take_invalidations();
            py.detach(|| DetachedHost::run(|host| owned.engine.schedule(host)))
        })
    }

    fn take_output(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        self.0.change(py, |Owned { engine, .. }| {
            engine.take_output().into_iter().map(|output| output_to_python(py, &engine.state().names, output)).collect()
        })
    }

    fn invalidate(&self, plugin: usize, node: Option<&Any<'_>>) -> PyResult<()> {
        self.0
            .shared
            .invalidate(PluginId::new(plugin), node.map(|it| text(it, "a node's id")).transpose()?.map(Into::into));
        Ok(())
    }

    /// Run a hook that may look at the scheduler but not change it.
    fn lend<'py>(&self, call: &Any<'py>) -> PyResult<Any<'py>> {
        self.0.change(call.py(), |owned| crate::session::lend(owned.engine.state(), || call.call0()))
    }

    fn terminate(&self, key: &Any<'_>) -> PyResult<bool> {
        self.0.change(key.py(), |owned| Ok(owned.engine.terminate(text(key, "key")?)))
    }

    fn set_budget(&self, name: &Any<'_>, allowed: &Any<'_>) -> PyResult<()> {
        let allowed = expect(allowed, "allowed", "an integer or None")?;
        self.0.change(name.py(), |owned| {
            text(name, "name").map(|name| owned.engine.set_disruption_budget(name.into(), allowed))
        })
    }

    #[expect(clippy::type_complexity)]
    fn changes(&self, py: Python<'_>, cursor: u64) -> PyResult<(u64, Vec<(usize, Option<Py<Node>>)>)> {
        self.0.look(|state| {
            let (mut views, changes) = (self.0.shared.views()?, state.nodes.changes());
            let view =
                |id: NodeId| Ok((id.index(), state.nodes.get(id).map(|_| views.node(py, state, id)).transpose()?));
            Ok((changes.clock(), changes.since(cursor).map(view).collect::<PyResult<_>>()?))
        })
    }

    fn verdicts(&self, key: &Any<'_>) -> PyResult<Vec<Verdict>> {
        self.0.change(key.py(), |owned| {
            let ask = find_pending(owned.engine.state(), key)?;
            let verdicts = owned.with_host(key.py(), &self.0.shared, |engine, host| engine.verdicts(host, ask))?;
            verdicts.into_iter().map(|verdict| Verdict::new(key.py(), owned.engine.state(), verdict)).collect()
        })
    }

    fn plan_preemption(&self, key: &Any<'_>) -> PyResult<Option<(String, Vec<String>)>> {
        self.0.change(key.py(), |owned| {
            let ask = find_pending(owned.engine.state(), key)?;
            let plan = owned.with_host(key.py(), &self.0.shared, |engine, host| engine.plan_preemption(host, ask))?;
            let (state, key) = (owned.engine.state(), |ask: AskId| owned.engine.state().asks[ask].key.to_string());
            Ok(plan.map(|(node, victims)| (state.nodes[node].name.to_string(), victims.into_iter().map(key).collect())))
        })
    }

    fn now(&self) -> PyResult<f64> {
        self.0.look(|state| Ok(state.now.as_seconds()))
    }

    fn next_deadline(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.0.change(py, |owned| Ok(owned.engine.next_deadline().map(Time::as_seconds)))
    }

    fn node(&self, id: &Any<'_>) -> PyResult<Py<Node>> {
        let (py, id) = (id.py(), text(id, "a node's id")?);
        self.0.look(|state| {
            let node = state.nodes.find(id).ok_or_else(|| to_python(Error::not_found("node", id)))?;
            self.0.shared.views()?.node(py, state, node)
        })
    }

    fn nodes(&self, py: Python<'_>) -> PyResult<Vec<Py<Node>>> {
        self.0.look(|state| {
            let mut views = self.0.shared.views()?;
            state.nodes.in_order().into_iter().map(|node| views.node(py, state, node)).collect()
        })
    }

    fn app(&self, id: &Any<'_>) -> PyResult<App> {
        let (py, id) = (id.py(), text(id, "an application's id")?);
        self.0
            .look(|it| App::new(py, it, it.find_app(id).ok_or_else(|| to_python(Error::not_found("application", id)))?))
    }

    fn apps(&self, py: Python<'_>) -> PyResult<Vec<App>> {
        self.0.look(|state| {
            let mut apps = state.apps.ids();
            apps.sort_unstable_by_key(|&app| state.apps[app].arrival);
            apps.into_iter().map(|app| App::new(py, state, app)).collect()
        })
    }

    fn queue(&self, py: Python<'_>, path: &Any<'_>, partition: &Any<'_>) -> PyResult<Option<Queue>> {
        let (path, partition) =
            (&expect::<String>(path, "path", "text")?.to_lowercase(), text(partition, "partition")?);
        self.0.look(|state| {
            let queue = state.find_partition(partition).and_then(|partition| state.queues.find(partition, path));
            queue.map(|queue| Queue::new(py, state, queue)).transpose()
        })
    }

    fn queues(&self, py: Python<'_>) -> PyResult<Vec<Queue>> {
        self.0.look(|state| {
            let queues = state.partitions.iter().flat_map(|(_, partition)| state.queues.subtree(partition.root));
            queues.map(|queue| Queue::new(py, state, queue)).collect()
        })
    }

    fn find(&self, key: &Any<'_>) -> PyResult<Py<Ask>> {
        self.0.look(|state| self.0.shared.views()?.ask(key.py(), state, find_ask(state, key)?))
    }

    fn pending(&self, py: Python<'_>) -> PyResult<Vec<Py<Ask>>> {
        self.0.look(|state| {
            let mut views = self.0.shared.views()?;
            state.pending_in_order().into_iter().map(|ask| views.ask(py, state, ask)).collect()
        })
    }

    fn why_pending(&self, key: &Any<'_>) -> PyResult<Vec<Blocker>> {
        let py = key.py();
        self.0.change(py, |owned| {
            let ask = find_ask(owned.engine.state(), key)?;
            let blockers = owned.with_host(py, &self.0.shared, |engine, host| engine.why_pending(host, ask))?;
            blockers.into_iter().map(|blocker| Blocker::from_engine(py, &owned.engine.state().names, blocker)).collect()
        })
    }

    fn refusals(&self, key: &Any<'_>) -> PyResult<Vec<(String, u64)>> {
        self.0.change(key.py(), |Owned { engine, .. }| {
            let refusals = engine.refusals(find_ask(engine.state(), key)?);
            Ok(refusals.iter().map(|(reason, count)| (reason.to_string(), *count)).collect())
        })
    }

    fn scores<'py>(&self, key: &Any<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (py, by_node) = (key.py(), PyDict::new(key.py()));
        self.0.change(py, |owned| {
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
        let stats = self.0.change(py, |owned| Ok(owned.engine.stats()))?;
        Ok(BTreeMap::from([
            ("attempts", stats.attempts),
            ("nodes_evaluated", stats.nodes_evaluated),
            ("scans", stats.scans),
            ("rankings", stats.rankings),
            ("cached_cells", stats.cached_cells),
        ]))
    }

    fn audit(&self, py: Python<'_>) -> PyResult<()> {
        self.0.change(py, |owned| owned.engine.audit().map_err(|found| AuditError::new_err(found.to_string())))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.traverse(&visit)
    }

    fn __clear__(&self) {
        self.0.clear();
    }
}
