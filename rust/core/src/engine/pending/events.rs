//! The one way to tell the queue that something has happened, and which parked asks each event wakes.

use smallvec::SmallVec;

use crate::backlog::RequeueEvent;
use crate::config::Reservations;
use crate::engine::earmarks::is_large;
use crate::engine::{Engine, Pass};
use crate::prelude::*;
use crate::state::Quota;

/// A committed change that may let a pending ask start, or change the order in which asks are tried.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ClusterEvent<'a> {
    Node(NodeId, NodeChange),
    /// The cluster's total capacity or its number of nodes has changed.
    CapacityChanged,
    /// A quota has more headroom in these resources.
    HeadroomGrew(Quota, &'a Amounts),
    /// A queue's share, or what others' guarantees leave it, has changed. The amounts are its old bound.
    BoundChanged(Quota, &'a Amounts),
    /// This ask is no longer charged to its quotas.
    Refunded(AskId),
    /// A quota runs one application fewer.
    SlotFreed(Quota),
    /// An application has started, taken a slot, or gained or lost a member.
    AppChanged(AppId),
    AppOrderChanged(AppId),
    /// A gang has reached its minimum, or fallen below it.
    GangChanged(AppId),
    /// Room and quota are no longer kept for some gang's late members.
    KeptRoomFreed,
    /// Some gang has one running member more or less.
    MembersChanged,
    /// Some queue has more or less pending.
    DemandChanged,
    /// Work of this priority is about to be counted as running.
    WorkStarted(i32),
    /// Work that was already running has been reported.
    WorkRecovered,
    /// Some work has now run for its queue's `preemption.minruntime`, or a disruption budget has changed.
    VictimBecameEvictable,
    PlaceholderStarted(AppId),
    EarmarkMade,
    EarmarkDropped,
    /// Room may be held where it could not be before.
    HoldsAllowed,
    /// A cycle starts, has made a decision or has moved a hold. After each, an unsigned hook may let an ask start.
    CycleProgressed,
    /// `PreemptionState` has decided that the plans which failed should be tried again.
    RetryPreemption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NodeChange {
    /// The node has less room. Nothing new fits, but a filter that looks at its work may now answer differently.
    Fuller,
    Emptier,
    /// The node is new, updated, undrained or no longer reserved.
    Opened,
}

impl Engine {
    /// Inlined so that each caller keeps only the code for its own event.
    #[inline(always)]
    pub(crate) fn notify(&mut self, event: ClusterEvent) {
        self.cycle.observe_change();
        self.planning.observe(event);
        self.preemption.observe(&self.state, event);
        match event {
            ClusterEvent::Node(node, change) => self.node_changed(node, change),
            ClusterEvent::CapacityChanged => {
                (self.queue.capacity_changed, self.queue.resizes) = (true, self.queue.resizes + 1)
            }
            ClusterEvent::HeadroomGrew(quota, resources) => self.headroom_grew(quota, resources),
            ClusterEvent::BoundChanged(quota, resources) => {
                self.headroom_grew(quota, resources);
                // A gang that is short of quota waits for any work to end.
                self.wake(RequeueEvent::Freed);
                self.wake(RequeueEvent::HoldEnded);
                self.earmarks.retry_blocked_backfill();
            }
            ClusterEvent::Refunded(ask) => self.refunded(ask),
            ClusterEvent::SlotFreed(quota) => self.wake(RequeueEvent::Slot(quota)),
            ClusterEvent::AppChanged(app) => {
                self.queue.backlogs.iter_mut().for_each(|it| it.wake_app(&self.state, app))
            }
            ClusterEvent::AppOrderChanged(app) => self.queue.stale_apps.insert(app),
            ClusterEvent::GangChanged(app) => {
                self.queue.changed_gangs.insert(app);
                self.queue.stale_apps.insert(app);
            }
            ClusterEvent::KeptRoomFreed => self.wake(RequeueEvent::Freed),
            ClusterEvent::PlaceholderStarted(app) => self.wake(RequeueEvent::FreePlaceholder(app)),
            ClusterEvent::HoldsAllowed => self.wake(RequeueEvent::HoldEnded),
            ClusterEvent::RetryPreemption => self.wake(RequeueEvent::Victims),
            ClusterEvent::EarmarkDropped | ClusterEvent::CycleProgressed => {
                if matches!(event, ClusterEvent::EarmarkDropped) {
                    self.wake(RequeueEvent::HoldEnded);
                }
                self.wake(RequeueEvent::Anything);
                self.earmarks.retry_blocked_backfill();
            }
            // The other events matter only to preemption.
            _ => (),
        }
    }

    fn wake(&mut self, event: RequeueEvent) {
        for backlog in self.queue.backlogs.iter_mut().filter(|backlog| backlog.has_parked()) {
            backlog.wake(&self.state, event, 0, |_| true);
        }
    }

    pub(crate) fn wake_all(&mut self) {
        self.queue.backlogs.iter_mut().for_each(|backlog| backlog.wake_all(&self.state));
    }

    fn node_changed(&mut self, id: NodeId, change: NodeChange) {
        self.earmarks.node_changed(&self.state, id, change);
        if self.state.nodes[id].ledger.earmarks > 0 {
            for &ask in self.state.nodes[id].work.iter().filter(|&&ask| self.state.asks[ask].has_earmark()) {
                self.queue.backlogs.iter_mut().for_each(|backlog| backlog.wake_ask(&self.state, ask));
            }
        }
        if !self.queue.backlogs.iter().any(|backlog| backlog.has_parked()) {
            return;
        }
        self.wake(RequeueEvent::AnyNode);
        self.wake(RequeueEvent::Node(id));
        if change > NodeChange::Fuller {
            self.wake(RequeueEvent::Freed);
        }
        if change == NodeChange::Opened {
            self.wake(RequeueEvent::NodeOpened);
        }
        let (state, node) = (&self.state, &self.state.nodes[id]);
        node.reservations.iter().for_each(|&ask| self.queue.backlogs[Pass::RoomKept as usize].wake_ask(state, ask));
        if change == NodeChange::Fuller || !node.is_open() {
            return;
        }
        let pipelines = state.switches.reservations == Reservations::Hold && node.ledger.leaving > 0;
        let soon = pipelines.then(|| state.ledger_without(id, &[LedgerState::Releasing]));
        let (ledger, has_earmarks) = (soon.as_ref().unwrap_or(&node.ledger), self.earmarks.all().next().is_some());
        for backlog in self.queue.backlogs.iter_mut().filter(|backlog| backlog.has_parked()) {
            // An ask that needs no resources subscribes to CPU, which a node need not have.
            let unnamed_cpu = node.allocatable.get(ResourceId::CPU).is_none().then_some((ResourceId::CPU, 0));
            for (resource, capacity) in node.allocatable.iter().chain(unnamed_cpu) {
                backlog.wake(state, RequeueEvent::Room(node.partition, resource), ledger.room(resource), |it| {
                    ledger.fits(it)
                });
                if has_earmarks {
                    let free = RequeueEvent::FreeRoom(node.partition, resource);
                    backlog.wake(state, free, node.ledger.room(resource), |it| node.ledger.fits(it));
                }
                if change == NodeChange::Opened {
                    let larger = RequeueEvent::Capacity(node.partition, resource);
                    backlog.wake(state, larger, capacity, |it| ledger.fits_when_empty(it));
                }
            }
        }
    }

    fn headroom_grew(&mut self, quota: Quota, resources: &Amounts) {
        for backlog in self.queue.backlogs.iter_mut().filter(|backlog| backlog.has_parked()) {
            for (resource, _) in resources.iter() {
                let headroom = self.state.headroom(quota, resource).unwrap_or(i128::MAX);
                let available = headroom.clamp(0, i64::MAX.into()) as i64;
                backlog.wake(&self.state, RequeueEvent::Headroom(quota, resource), available, |_| true);
            }
        }
    }

    fn refunded(&mut self, ask: AskId) {
        self.earmarks.refunded(&self.state, self.state.asks[ask].owner());
        if self.queue.backlogs.iter().any(|backlog| backlog.has_parked()) {
            let (app, demand) = (self.state.asks[ask].owner(), self.state.asks[ask].demand.clone());
            let quotas: SmallVec<[_; 8]> = self.state.quotas(app).collect();
            quotas.into_iter().for_each(|quota| self.headroom_grew(quota, &demand.charge));
        }
    }

    /// When the average node shrinks, an ask that was too small for a hold may now be large enough.
    pub(crate) fn wake_hold_candidates(&mut self) {
        for (id, _) in self.state.partitions.iter() {
            for backlog in &mut self.queue.backlogs {
                backlog.wake(&self.state, RequeueEvent::Smaller(id), 0, |it| is_large(&self.state, id, it));
            }
        }
    }

    /// Wake the asks that were parked on answers which a plugin has since invalidated.
    pub(crate) fn wake_for_invalidations(&mut self, host: &mut dyn Host) {
        self.ranker.apply_invalidations(&mut self.state, host);
        let Some(invalidated) = self.ranker.take_invalidated() else { return };
        if invalidated.everything {
            self.planning.note_change();
            self.wake_all();
            self.queue.must_sign_again = true;
        }
        for ask in invalidated.asks {
            self.sign_again(ask);
        }
        for name in invalidated.nodes {
            if let Some(node) = self.state.nodes.find(&name) {
                self.notify(ClusterEvent::Node(node, NodeChange::Opened));
            }
        }
    }
}
