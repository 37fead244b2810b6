//! Giving resources their ids, and taking back the ids that nothing uses.

use std::sync::Arc;

use crate::engine::Engine;
use crate::output::Output;
use crate::prelude::*;
use crate::resources::ResourceSet;

const FIRST_SWEEP: usize = 64;

/// The ids that must be kept although a search of the state would not find them.
#[derive(Clone, Default)]
pub(crate) struct NamesInUse {
    /// Those handed out during the current call, which may not have stored them yet.
    by_call: ResourceSet,
    pinned: ResourceSet,
    after_last_sweep: usize,
}

impl Engine {
    /// The id of a resource. Unless it is stored in the engine, it is valid only until `start_call`.
    pub fn resource(&mut self, name: &str) -> Result<ResourceId, Error> {
        let resource = self.state.names.get(name).map_or_else(|| self.add_resource(name), Ok)?;
        self.names_in_use.by_call.insert(resource);
        Ok(resource)
    }

    /// The id of a resource that a kernel or a node order weighs. It is never taken back.
    pub fn pinned_resource(&mut self, name: &str) -> Result<ResourceId, Error> {
        self.resource(name).inspect(|&resource| self.names_in_use.pinned.insert(resource))
    }

    /// Begin a call of the host's. Ids from earlier calls may now be freed, unless the engine has stored them.
    pub fn start_call(&mut self) {
        self.names_in_use.by_call = ResourceSet::default();
    }

    fn add_resource(&mut self, name: &str) -> Result<ResourceId, Error> {
        let names = &self.state.names;
        if names.is_full() || names.alphabetical().len() >= FIRST_SWEEP.max(2 * self.names_in_use.after_last_sweep) {
            self.free_unused_names();
        }
        self.state.queues.invalidate_order();
        Arc::make_mut(&mut self.state.names).intern(name)
    }

    /// Snapshots are unaffected, as each keeps the table of names that it was made with.
    fn free_unused_names(&mut self) {
        let used = self.used_resources();
        Arc::make_mut(&mut self.state.names).retain(&used);
        self.names_in_use.after_last_sweep = self.state.names.alphabetical().len();
        // Caches are keyed by a demand's serial, so a demand that reuses an id must not get the serial of an old one.
        self.demands.retain(|demand| demand.resources.iter().all(|(resource, _)| used.contains(resource)));
        self.state.forget_use_except(&used);
    }

    fn used_resources(&self) -> ResourceSet {
        let state = &self.state;
        let of_queues = state.queues.iter().flat_map(|(_, queue)| {
            let limits = queue.limits.iter().map(|limit| &limit.max);
            [&queue.settings.guaranteed, &queue.settings.max, &queue.settings.deserved].into_iter().chain(limits)
        });
        let stated = of_queues
            .chain(state.accounts.iter().map(|(_, account)| &account.max))
            .chain(state.apps.iter().map(|(_, app)| &app.spec.placeholder_ask))
            .chain(state.apps.iter().filter_map(|(_, app)| Some(&app.spec.gang.as_ref()?.min_resources)))
            .chain(state.nodes.iter().flat_map(|(_, node)| [&node.ledger.capacity, &node.overhead]))
            .chain(state.asks.iter().map(|(_, ask)| &ask.demand.resources));
        let reported = self.outbox.untaken().iter().filter_map(|output| match output {
            Output::Event(event) => event.resources.as_ref(),
            Output::Decision(_) => None,
        });
        let mut used = self.names_in_use.by_call.union(&self.names_in_use.pinned);
        [ResourceId::CPU, ResourceId::MEMORY, ResourceId::DEVICE].into_iter().for_each(|it| used.insert(it));
        stated.flat_map(Amounts::iter).for_each(|(resource, _)| used.insert(resource));
        reported.flat_map(Totals::iter).for_each(|(resource, _)| used.insert(resource));
        used
    }
}
