//! Asks coming in: new ones, recovered ones, and other schedulers' work.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::app::{AppState, Step};
use crate::ask::{AskOptions, SharedDemand};
use crate::devices::{self, Device, DeviceSpec, MAX_DEVICES, Picks};
use crate::engine::{ClusterEvent, Engine};
use crate::output::{EventKind, Termination};
use crate::prelude::*;
use crate::resources::quantity;

/// Where work already runs. Without `devices`, the engine assumes the ones that it would have chosen.
#[derive(Clone, Debug)]
pub struct Running {
    pub node: Name,
    pub devices: Option<Picks>,
    /// `None` is now.
    pub since: Option<Time>,
    pub terminating: bool,
}

/// All of an ask but its key, so that many can share one.
#[derive(Clone, Debug)]
pub struct AskSpec {
    pub app: Name,
    pub demand: SharedDemand,
    pub options: AskOptions,
    pub profile: ProfileId,
    pub created: Option<Time>,
    pub running: Option<Running>,
}

impl Engine {
    /// Check that `submit_checked` may be given all of these, and make room for them.
    pub fn check_asks<'a>(&mut self, runs: impl Iterator<Item = (&'a [Name], &'a AskSpec)>) -> Result<(), Error> {
        let mut seen = FxHashSet::default();
        for (keys, spec) in runs {
            seen.reserve(keys.len());
            for key in keys {
                if !seen.insert(key) {
                    return Err(Error::Duplicate { kind: "key", name: key.clone() });
                }
                self.check_key(key, spec)?;
            }
            keys.first().map_or(Ok(()), |key| self.check_size(key, spec, self.state.switches.reject_empty_asks))?;
        }
        self.state.asks.reserve(seen.len());
        Ok(())
    }

    /// Returns `None` if the ask is rejected, which is a decision rather than an error.
    pub fn submit(&mut self, key: Name, spec: &AskSpec) -> Result<Option<AskId>, Error> {
        self.check_key(&key, spec)?;
        self.check_size(&key, spec, self.state.switches.reject_empty_asks)?;
        Ok(self.submit_checked(&[key], spec).pop())
    }

    /// One ask for each key, or none if they are rejected.
    pub fn submit_checked(&mut self, keys: &[Name], spec: &AskSpec) -> SmallVec<[AskId; 4]> {
        match self.admit(spec) {
            Ok((app, Some(node))) => keys.iter().map(|key| self.recover(key, spec, app, node)).collect(),
            Ok((app, None)) => {
                let asks: SmallVec<_> = keys.iter().map(|key| self.insert_own_ask(key, spec, app)).collect();
                self.add_pending(&asks);
                self.app_asked(app);
                self.wake_incomplete_parts(app);
                asks
            }
            Err(reason) => {
                keys.iter().for_each(|key| self.reject(spec.app.clone(), Some(key.clone()), &reason));
                SmallVec::new()
            }
        }
    }

    /// The spec of running work with the application, size, options and profile of `original`, if that still runs.
    pub fn spec_like(&self, original: AskId, created: Option<Time>, running: Running) -> Option<AskSpec> {
        let ask = Some(&self.state.asks[original]).filter(|ask| ask.status == Status::Running)?;
        let app = self.state.apps[ask.app?].spec.name.clone();
        let (demand, options) = (ask.demand.clone(), ask.options.clone());
        Some(AskSpec { app, demand, options, profile: ask.profile, created, running: Some(running) })
    }

    /// Add another scheduler's work to its node. `spec.app` is ignored.
    pub fn occupy(&mut self, key: Name, spec: &AskSpec) -> Result<AskId, Error> {
        let name = spec.running.as_ref().map_or("", |running| &running.node);
        let node = self.find_node(name)?;
        if self.state.asks.find(&key).is_some() {
            return Err(Error::Duplicate { kind: "key", name: key });
        }
        self.check_size(&key, spec, false)?;
        let placement = self.found_running(spec, node, LedgerState::Occupied);
        let ask = self.insert_ask(&key, spec, None);
        self.add_to_node(ask, placement);
        self.report_node(EventKind::NodeOccupied, node);
        Ok(ask)
    }

    /// Returns whether another scheduler had work with this key.
    pub fn vacate(&mut self, key: &str) -> bool {
        let foreign = self.state.asks.find(key).filter(|&ask| self.state.asks[ask].app.is_none());
        let Some((ask, node)) = foreign.and_then(|ask| Some((ask, self.state.asks[ask].node()?))) else { return false };
        self.drop_ask(ask);
        self.report_node(EventKind::NodeOccupied, node);
        true
    }

    /// Replace the start time, if given, and the disruption budgets of work that stays where it runs.
    pub fn amend(&mut self, key: &str, since: Option<Time>, budgets: Vec<Name>) -> Result<AskId, Error> {
        let id = self.state.asks.find(key).ok_or_else(|| Error::not_found("key", key))?;
        let ask = &mut self.state.asks[id];
        let is_allocated = ask.is_allocated();
        let Some(placement) = ask.placement.as_mut().filter(|_| is_allocated) else {
            return Err(Error::Invalid(format!("ask '{key}' does not run, so it cannot be amended")));
        };
        placement.since = since.unwrap_or(placement.since);
        let node = placement.node;
        if ask.options.disruption_budgets() != budgets {
            Arc::make_mut(ask.options.constraints.get_or_insert_default()).disruption_budgets = budgets;
        }
        // An empty update moves the node's stamp, since its snapshots and its cached preemption costs are out of date.
        self.state.nodes.update(node, |_| ());
        self.notify(ClusterEvent::VictimBecameEvictable);
        Ok(id)
    }

    fn check_key(&self, key: &Name, spec: &AskSpec) -> Result<(), Error> {
        if let Some(known) = self.state.asks.find(key).map(|ask| &self.state.asks[ask]) {
            let same_app = known.app.is_some_and(|app| self.state.apps[app].spec.name == spec.app);
            if !(same_app && known.status == Status::Pending && spec.running.is_some()) {
                return Err(Error::Duplicate { kind: "key", name: key.clone() });
            }
        }
        Ok(())
    }

    fn check_size(&self, key: &str, spec: &AskSpec, rejects_negative: bool) -> Result<(), Error> {
        if spec.demand.resources.get(ResourceId::DEVICE).is_some() {
            return Err(Error::Invalid(format!("ask '{key}': ask for devices with gpu=, not as a resource")));
        }
        match self.negative_amount(spec).filter(|_| !rejects_negative) {
            Some(problem) => Err(Error::Quantity(format!("ask '{key}': {problem}"))),
            None => Self::check_devices(key, spec),
        }
    }

    fn negative_amount(&self, spec: &AskSpec) -> Option<String> {
        let (resource, amount) = spec.demand.resources.iter().find(|&(_, amount)| amount < 0)?;
        let amount = quantity::format(amount.into(), resource.unit());
        Some(format!("{} is negative ({amount})", self.state.names.name(resource)))
    }

    fn check_devices(key: &str, spec: &AskSpec) -> Result<(), Error> {
        let Some(Running { devices: Some(picks), .. }) = &spec.running else { return Ok(()) };
        let count = usize::from(spec.demand.gpu.count);
        if spec.demand.gpu.is_met_by(picks) && picks.iter().all(|&it| usize::from(it) < MAX_DEVICES) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "ask '{key}': devices {picks:?} are not the {count} different device(s) that it has"
        )))
    }

    /// The application and the node where it runs, or the reason to reject.
    fn admit(&self, spec: &AskSpec) -> Result<(AppId, Option<NodeId>), String> {
        let app = self.state.find_app(&spec.app);
        let app = app.ok_or_else(|| format!("application '{}' is unknown or has ended", spec.app))?;
        if let Some(problem) = self.negative_amount(spec) {
            return Err(problem);
        }
        if self.state.switches.reject_empty_asks && spec.demand.is_nothing() {
            return Err("it asks for no resources".into());
        }
        if spec.options.placeholder && spec.options.task_group().is_none() {
            return Err("a placeholder needs a task_group".into());
        }
        let Some(Running { node: name, .. }) = &spec.running else { return Ok((app, None)) };
        let partition = self.state.queues[self.state.apps[app].queue].partition;
        let node = self.state.nodes.find(name).filter(|&node| self.state.nodes[node].partition == partition);
        Ok((app, Some(node.ok_or_else(|| format!("it runs on node '{name}', which is unknown"))?)))
    }

    /// Where recovered work runs. Devices that its node does not report are added as unhealthy, so that they count as
    /// used when they come back.
    fn found_running(&mut self, spec: &AskSpec, node: NodeId, ledger_state: LedgerState) -> Placement {
        let (stated, since) = spec.running.as_ref().map_or((None, None), |it| (it.devices.clone(), it.since));
        let present = &self.state.nodes[node].ledger.devices;
        let mut devices = stated.unwrap_or_else(|| {
            let mut picks = devices::pick(present, &spec.demand.gpu);
            picks.extend((present.len() as u16..).take(usize::from(spec.demand.gpu.count) - picks.len()));
            picks
        });
        if spec.demand.gpu.parts.is_empty() {
            devices.sort_unstable();
        }
        if let Some(&last) = devices.iter().max().filter(|&&last| usize::from(last) >= present.len()) {
            let absent = Device::idle(DeviceSpec { model: Name::default(), memory: 0, slots: None, healthy: false });
            self.state.nodes.update_spec(node, |node| node.ledger.devices.resize(usize::from(last) + 1, absent));
        }
        Placement { node, devices, claims: Default::default(), ledger_state, since: since.unwrap_or(self.state.now) }
    }

    fn insert_ask(&mut self, key: &Name, spec: &AskSpec, app: Option<AppId>) -> AskId {
        // After a restart, recovered times may lie ahead of the new clock. A new ask must not count as older than those.
        let (created, arrival) = (spec.created.unwrap_or(self.state.now.max(self.latest_created)), self.next_serial());
        self.latest_created = self.latest_created.max(created);
        let id = self.state.asks.insert(Ask {
            key: key.clone(),
            app,
            demand: spec.demand.clone(),
            options: spec.options.clone(),
            profile: spec.profile,
            created,
            arrival,
            rank: None,
            status: Status::Running,
            placement: None,
            reserved_node: None,
            place_in_node: 0,
            place_in_app: app.map_or(0, |app| self.state.apps[app].asks.len() as u32),
        });
        if let Some(app) = app {
            self.state.apps[app].asks.push(id);
            if created < self.state.apps[app].submitted {
                self.state.apps[app].submitted = created;
                self.notify(ClusterEvent::AppOrderChanged(app));
            }
        }
        id
    }

    fn insert_own_ask(&mut self, key: &Name, spec: &AskSpec, app: AppId) -> AskId {
        let ask = self.insert_ask(key, spec, Some(app));
        self.count_placeholder(ask, 1);
        self.forget_cost_of_lone_ask(app);
        ask
    }

    fn recover(&mut self, key: &Name, spec: &AskSpec, app: AppId, node: NodeId) -> AskId {
        // The ask was pending, and someone else has placed it.
        if let Some(pending) = self.state.asks.find(key) {
            self.drop_ask(pending);
        }
        let placement = self.found_running(spec, node, LedgerState::Allocated);
        let ask = self.insert_own_ask(key, spec, app);
        if self.state.apps[app].state == AppState::New {
            self.step_app(app, Step::Run);
        }
        self.add_to_node(ask, placement);
        self.start(ask);
        self.notify(ClusterEvent::WorkRecovered);
        if spec.running.as_ref().is_some_and(|running| running.terminating) {
            self.start_leaving(ask, Termination::StoppedByRm);
        }
        ask
    }
}
