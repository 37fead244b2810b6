//! Nodes coming, changing and going.

use rustc_hash::FxHashSet;

use crate::devices::{DeviceSpec, MAX_DEVICES};
use crate::engine::{ClusterEvent, Engine, NodeChange};
use crate::output::{EventKind, Termination};
use crate::prelude::*;
use crate::resources::quantity;
use crate::state::Quota;

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct NodeUpdate {
    pub capacity: Option<Amounts>,
    pub devices: Option<Vec<DeviceSpec>>,
}

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub name: Name,
    pub partition: Name,
    pub allocatable: NodeUpdate,
}

impl Engine {
    /// Register all of these nodes, or none.
    pub fn add_nodes(&mut self, specs: Vec<NodeSpec>) -> Result<Vec<NodeId>, Error> {
        let mut names = FxHashSet::default();
        let check = |spec: &NodeSpec| {
            if self.state.nodes.find(&spec.name).is_some() || !names.insert(spec.name.clone()) {
                return Err(Error::Duplicate { kind: "node", name: spec.name.clone() });
            }
            self.check_allocatable(&spec.name, &spec.allocatable)?;
            self.state.find_partition(&spec.partition).ok_or_else(|| Error::not_found("partition", &spec.partition))
        };
        let partitions: Vec<PartitionId> = specs.iter().map(check).collect::<Result<_, _>>()?;
        let add = |(spec, partition): (NodeSpec, PartitionId)| {
            let arrival = self.next_serial();
            let node = self.state.nodes.insert(spec.name, partition, arrival);
            // Even a node with no capacity changes the size of the average node.
            self.notify(ClusterEvent::CapacityChanged);
            self.set_allocatable(node, spec.allocatable);
            self.report_node(EventKind::NodeAdded, node);
            node
        };
        Ok(specs.into_iter().zip(partitions).map(add).collect())
    }

    /// Also tells the engine that whatever else plugins see of the node may have changed.
    pub fn update_node(&mut self, name: &str, update: NodeUpdate) -> Result<NodeId, Error> {
        let node = self.find_node(name)?;
        self.check_allocatable(name, &update)?;
        self.set_allocatable(node, update);
        self.report_node(EventKind::NodeUpdated, node);
        Ok(node)
    }

    /// Replace the amounts that are in use on a node but belong to no ask.
    pub fn set_overhead(&mut self, name: &str, overhead: Amounts) -> Result<(), Error> {
        let id = self.find_node(name)?;
        self.check_amounts(name, &overhead)?;
        self.state.nodes.update(id, |node| {
            node.ledger.occupied.add(&node.overhead, -1);
            node.ledger.occupied.add(&overhead, 1);
            node.overhead = overhead;
        });
        self.notify(ClusterEvent::Node(id, NodeChange::Emptier));
        self.report_node(EventKind::NodeOccupied, id);
        Ok(())
    }

    pub fn set_drained(&mut self, name: &str, drained: bool) -> Result<(), Error> {
        let node = self.find_node(name)?;
        if self.state.nodes[node].drained != drained {
            self.state.nodes.update_spec(node, |node| node.drained = drained);
            self.drop_earmarks_on(node, |_| true);
            self.notify(ClusterEvent::Node(node, NodeChange::Opened));
            self.report_node(if drained { EventKind::NodeDrained } else { EventKind::NodeUndrained }, node);
        }
        Ok(())
    }

    pub fn remove_node(&mut self, name: &str) -> Result<NodeId, Error> {
        let node = self.find_node(name)?;
        self.state.nodes.update_spec(node, |node| node.drained = true);
        self.drop_earmarks_on(node, |_| true);
        for ask in self.state.nodes[node].reservations.clone() {
            self.unreserve_node(ask);
            self.requeue(ask);
        }
        self.departing_node = Some(node);
        let work = self.state.by_arrival(&self.state.nodes[node].work);
        for reference @ (id, _) in work.into_iter().map(|ask| self.ask_ref(ask)).collect::<Vec<_>>() {
            // Ending one ask can end its application, or send its successor back to wait.
            if !self.still_there(reference) || self.state.asks[id].node() != Some(node) {
                continue;
            }
            match self.state.asks[id].status {
                _ if self.state.asks[id].app.is_none() => self.drop_ask(id),
                Status::Replacing(_) => {
                    self.vacate_node(id);
                    self.add_pending(&[id]);
                    self.app_asked(self.state.asks[id].owner());
                }
                Status::Leaving { successor: Some(next), .. } if self.state.asks[next].node() != Some(node) => {
                    self.complete_replacement(id, next);
                    self.stop(id, Termination::StoppedByRm);
                }
                _ => self.stop(id, Termination::StoppedByRm),
            }
        }
        self.departing_node = None;
        self.report_node(EventKind::NodeRemoved, node);
        self.set_allocatable(node, NodeUpdate { capacity: Some(Amounts::default()), devices: Some(Vec::new()) });
        self.state.kube.nodes.remove(node);
        self.state.topologies.remove(node);
        self.state.nodes.remove(node);
        Ok(node)
    }

    pub(crate) fn find_node(&self, name: &str) -> Result<NodeId, Error> {
        self.state.nodes.find(name).ok_or_else(|| Error::not_found("node", name))
    }

    fn check_amounts(&self, node: &str, amounts: &Amounts) -> Result<(), Error> {
        for (resource, amount) in amounts.iter() {
            let name = self.state.names.name(resource);
            if resource == ResourceId::DEVICE {
                return Err(Error::Invalid(format!("node '{node}': give its devices with devices=, not as {name}")));
            }
            if amount < 0 {
                let amount = quantity::format(amount.into(), resource.unit());
                return Err(Error::Quantity(format!("node '{node}': {name} is negative ({amount})")));
            }
        }
        Ok(())
    }

    fn check_allocatable(&self, node: &str, allocatable: &NodeUpdate) -> Result<(), Error> {
        allocatable.capacity.iter().try_for_each(|capacity| self.check_amounts(node, capacity))?;
        match allocatable.devices.as_ref().map_or(0, Vec::len) {
            0..=MAX_DEVICES => Ok(()),
            count => Err(Error::Invalid(format!("node '{node}': {count} devices are past the limit of {MAX_DEVICES}"))),
        }
    }

    fn set_allocatable(&mut self, id: NodeId, NodeUpdate { capacity, devices }: NodeUpdate) {
        let ledger = &self.state.nodes[id].ledger;
        let same_devices = |specs: &Vec<_>| ledger.devices.iter().map(|device| &device.spec).eq(specs);
        if capacity.as_ref().is_some_and(|it| *it != ledger.capacity) || !devices.as_ref().is_none_or(same_devices) {
            self.drop_earmarks_on(id, |earmark| earmark.is(LedgerState::Held));
        }
        let node = &self.state.nodes[id];
        let placements = node.work.iter().filter_map(|&ask| self.state.asks[ask].placement.as_ref());
        let in_use = placements.filter_map(|it| it.devices.last()).max().map_or(0, |&last| usize::from(last) + 1);
        let (partition, before) = (node.partition, node.allocatable.clone());
        self.state.nodes.update_spec(id, |node| {
            capacity.into_iter().for_each(|capacity| node.ledger.capacity = capacity);
            devices.into_iter().for_each(|specs| node.ledger.set_devices(specs, in_use));
        });
        let (after, partition) = (self.state.nodes[id].allocatable.clone(), &mut self.state.partitions[partition]);
        partition.capacity.add(&before, -1);
        partition.capacity.add(&after, 1);
        let root = Quota::Queue(partition.root);
        if before != after {
            self.state.queues.invalidate_order();
            self.notify(ClusterEvent::CapacityChanged);
            // A resource that no node has is unlimited, so even a loss of capacity can give the root headroom.
            self.notify(ClusterEvent::HeadroomGrew(root, &before.iter().chain(after.iter()).collect()));
        }
        self.notify(ClusterEvent::Node(id, NodeChange::Opened));
    }
}
