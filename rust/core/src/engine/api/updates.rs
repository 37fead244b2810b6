//! Changing the priority, size or duration of an ask that has been made.

use crate::ask::SharedDemand;
use crate::devices;
use crate::engine::{ClusterEvent, Engine, NodeChange};
use crate::prelude::*;
use crate::transaction::Transaction;

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct AskUpdate {
    pub priority: Option<i32>,
    pub demand: Option<SharedDemand>,
    pub duration: Option<Time>,
}

impl Engine {
    /// Returns false, with nothing changed, if running work would grow past its node's room or a quota.
    pub fn update_ask(&mut self, id: AskId, update: AskUpdate) -> Result<bool, Error> {
        let ask = &self.state.asks[id];
        let demand = update.demand.filter(|demand| *demand != ask.demand);
        self.check_update(ask, demand.as_deref())?;
        let change = |ask: &mut Ask| {
            ask.options.priority = update.priority.unwrap_or(ask.options.priority);
            ask.options.duration = update.duration.or(ask.options.duration);
            demand.iter().for_each(|demand| ask.demand = demand.clone());
        };
        if ask.status == Status::Pending {
            self.drop_earmark(id);
            self.remove_pending(id);
            change(&mut self.state.asks[id]);
            self.add_pending(&[id]);
            self.notify(ClusterEvent::AppChanged(self.state.asks[id].owner()));
        } else {
            let Some(placement) = self.place_after_resize(id, demand.as_ref()) else { return Ok(false) };
            self.update_running(id, placement, change);
        }
        if update.duration.is_some() {
            self.reset_estimate(id);
        }
        Ok(true)
    }

    fn check_update(&self, ask: &Ask, demand: Option<&Demand>) -> Result<(), Error> {
        let invalid = |problem: &str| Err(Error::Invalid(format!("ask '{}' {problem}", ask.key)));
        if ask.app.is_none() {
            return invalid("is another scheduler's work; vacate it and occupy again");
        }
        if !matches!(ask.status, Status::Pending | Status::Running) {
            return invalid("is being released, or waits for a placeholder that is");
        }
        let Some(demand) = demand else { return Ok(()) };
        if let Some((resource, _)) = demand.resources.iter().find(|&(_, amount)| amount < 0) {
            return Err(Error::Quantity(format!("ask '{}': {} is negative", ask.key, self.state.names.name(resource))));
        }
        if demand.resources.get(ResourceId::DEVICE).is_some() {
            invalid("must ask for devices with gpu=, not as a resource")
        } else if self.state.switches.reject_empty_asks && demand.is_nothing() {
            invalid("would ask for no resources")
        } else if ask.status == Status::Running && demand.gpu.count != ask.demand.gpu.count {
            invalid("is running, so its number of devices cannot change")
        } else {
            Ok(())
        }
    }

    /// The running ask's place, if it has room and quota there for what grows. What shrinks or stays needs neither.
    fn place_after_resize(&mut self, id: AskId, demand: Option<&SharedDemand>) -> Option<Placement> {
        let Some(new) = demand else { return self.state.asks[id].placement.clone() };
        let (old, mut trial) = (self.state.asks[id].demand.clone(), Transaction::new(&mut self.state));
        let place = trial.remove(id);
        let ledger = &trial.nodes[place.node].ledger;
        let grows = |&(resource, amount): &(ResourceId, i64)| amount > old.charge.or_zero(resource);
        let mut plain = new.needs.iter().filter(grows).filter(|&(resource, _)| resource != ResourceId::DEVICE);
        let has_room = plain.all(|(resource, amount)| amount <= ledger.room(resource));
        let (gpu, had) = (&new.gpu, &old.gpu);
        let needs_no_more = (&gpu.models, &gpu.parts) == (&had.models, &had.parts)
            && (gpu.share <= had.share && gpu.memory <= had.memory && gpu.memory_share <= had.memory_share);
        let has_devices = needs_no_more || devices::all_fit(&ledger.devices, gpu, &place.devices);
        let is_allowed = |quota| {
            let mut grown = new.charge.iter().filter(grows);
            grown
                .all(|(resource, amount)| trial.headroom(quota, resource).is_none_or(|left| i128::from(amount) <= left))
        };
        let has_quota = trial.quotas(trial.asks[id].owner()).all(is_allowed);
        (has_room && has_devices && has_quota).then_some(place)
    }

    fn update_running(&mut self, id: AskId, placement: Placement, change: impl FnOnce(&mut Ask)) {
        let (app, node, old) = (self.state.asks[id].owner(), placement.node, self.state.asks[id].clone());
        self.state.remove_from_node(id);
        self.state.charge(id, -1);
        self.state.allocated_priorities.add(old.options.priority, -1);
        // This wakes the asks that wait for quota as if all of the old size were freed. Waking too many is safe.
        self.notify(ClusterEvent::Refunded(id));
        change(&mut self.state.asks[id]);
        let priority = self.state.asks[id].options.priority;
        self.notify(ClusterEvent::WorkStarted(priority));
        self.state.allocated_priorities.add(priority, 1);
        self.state.charge(id, 1);
        self.state.add_to_node(id, placement);
        self.notify(ClusterEvent::AppOrderChanged(app));
        self.notify(ClusterEvent::Node(node, NodeChange::Emptier));
        if self.state.asks[id].options.placeholder {
            self.notify(ClusterEvent::PlaceholderStarted(app));
        }
    }
}
