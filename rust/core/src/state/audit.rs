//! Recount every total from the asks.

use std::collections::BTreeMap;

use super::State;
use crate::app::{App, AskTotals, TaskGroup};
use crate::error::{Discrepancy, verify};
use crate::nodes::Node;
use crate::prelude::*;
use crate::queues::{Priorities, Queue};

fn add_totals(sum: &mut Totals, term: &Totals) {
    term.iter().for_each(|(resource, amount)| sum.add_one(resource, amount));
}

impl State {
    pub fn audit(&self) -> Result<(), Discrepancy> {
        self.nodes.audit(self.names.alphabetical())?;
        self.nodes.iter().try_for_each(|(id, node)| self.audit_node(id, node))?;
        self.apps.iter().try_for_each(|(id, app)| self.audit_app(id, app))?;
        self.queues.iter().try_for_each(|(id, queue)| self.audit_queue(id, queue))?;
        self.audit_asks()?;
        self.audit_claims()?;
        self.kube.pods.audit(&self.asks)?;
        self.audit_accounts()?;
        for (id, partition) in self.partitions.iter() {
            let mut capacity = Totals::default();
            self.nodes
                .iter()
                .filter(|(_, node)| node.partition == id)
                .for_each(|(_, it)| capacity.add(&it.allocatable, 1));
            verify!(capacity == partition.capacity, "partition {} has the wrong capacity", partition.name);
        }
        Ok(())
    }

    fn audit_asks(&self) -> Result<(), Discrepancy> {
        verify!(self.asks.is_index_whole(), "the index of keys has the wrong size");
        verify!(self.app_ids.len() == self.apps.len(), "the index of applications has the wrong size");
        for (id, ask) in self.asks.iter() {
            let key = &ask.key;
            let on_node = |node| self.nodes[node].work.get(ask.place_in_node as usize) == Some(&id);
            let in_app = |app| self.apps[app].asks.get(ask.place_in_app as usize) == Some(&id);
            let kept = |node| ask.status == Status::Pending && self.nodes[node].reservations.contains(&id);
            verify!(self.asks.find(key) == Some(id), "ask {key} is not found by its key");
            verify!(
                ask.ledger_state().is_none_or(LedgerState::is_earmark) == (ask.status == Status::Pending),
                "ask {key} is half placed"
            );
            verify!(ask.node().is_none_or(on_node), "ask {key} is missing from its node");
            verify!(ask.app.is_none_or(in_app), "ask {key} is missing from its application");
            verify!(ask.reserved_node.is_none_or(kept), "ask {key} has a reservation that its node lacks");
            if let Status::Replacing(placeholder) = ask.status {
                let awaited = self.asks.get(placeholder).map(|placeholder| placeholder.status);
                let linked = matches!(awaited, Some(Status::Leaving { successor, .. }) if successor == Some(id));
                verify!(linked, "ask {key} waits for a placeholder that is not leaving for it");
            }
        }
        Ok(())
    }

    fn audit_node(&self, id: NodeId, node: &Node) -> Result<(), Discrepancy> {
        let name = &node.name;
        let mut ledger = node.ledger.emptied();
        ledger.occupied.add(&node.overhead, 1);
        for ask in node.work.iter().map(|&ask| &self.asks[ask]) {
            verify!(ask.node() == Some(id), "node {name} lists {}, which is elsewhere", ask.key);
            ask.placement.iter().for_each(|place| ledger.add(&ask.demand, &place.devices, place.ledger_state, 1));
        }
        verify!(ledger == node.ledger, "node {name} holds {:?}, but its work adds up to {ledger:?}", node.ledger);
        let kept = node.reservations.iter().all(|&ask| self.asks[ask].reserved_node == Some(id));
        verify!(kept, "node {name} is kept for an ask that has not reserved it");
        Ok(())
    }

    fn audit_app(&self, id: AppId, app: &App) -> Result<(), Discrepancy> {
        let name = &app.spec.name;
        let [mut pending, mut allocated, mut placeholders] = [(); 3].map(|()| AskTotals::default());
        let (mut priorities, mut groups) = (Priorities::default(), BTreeMap::<_, TaskGroup>::new());
        for (ask_id, ask) in app.asks.iter().map(|&ask| (ask, &self.asks[ask])) {
            verify!(ask.app == Some(id), "application {name} lists {}, which is another's", ask.key);
            if ask.status == Status::Pending {
                pending.add(ask.charge(), 1);
                priorities.add(ask.options.priority, 1);
            } else if ask.is_allocated() {
                let totals = if ask.options.placeholder { &mut placeholders } else { &mut allocated };
                totals.add(ask.charge(), 1);
            }
            if let Some(group) = ask.options.task_group().cloned().filter(|_| ask.options.placeholder) {
                let group = groups.entry(group).or_default();
                group.placeholders += 1;
                group.free.extend((ask.status == Status::Running).then_some((ask.arrival, ask_id)));
            }
        }
        let listed = [&app.pending, &app.allocated, &app.placeholders];
        verify!(listed == [&pending, &allocated, &placeholders], "application {name} has the wrong totals");
        if let Some(gang) = &app.gang {
            let (mut running, members) = (gang.no_members(), app.asks.iter().map(|&ask| &self.asks[ask]));
            members.filter(|ask| ask.status == Status::Running).for_each(|ask| running.add(ask.options.role(), 1));
            verify!(running == gang.running, "gang {name} has the wrong count of running members");
        }
        let allocations = app.asks.iter().map(|&ask| &self.asks[ask]).filter(|ask| ask.is_allocated());
        let of_members: Priorities = allocations.filter_map(|ask| ask.options.member_priority).collect();
        verify!(of_members == app.member_priorities, "application {name} has the wrong member priorities");
        verify!(priorities == app.priorities, "application {name} has the wrong priorities");
        verify!(groups == app.task_groups, "application {name} has the wrong placeholders");
        verify!(self.queues[app.queue].apps.get(&app.arrival) == Some(&id), "application {name} is in no queue");
        Ok(())
    }

    fn audit_queue(&self, id: QueueId, queue: &Queue) -> Result<(), Discrepancy> {
        let path = &queue.path;
        let [mut allocated, mut pending, mut preempted, mut earmarked] = [(); 4].map(|()| Totals::default());
        let (mut slots, mut below) = (0, Vec::new());
        for app in queue.apps.values().map(|&app| &self.apps[app]) {
            add_totals(&mut allocated, &app.allocated.total);
            add_totals(&mut allocated, &app.placeholders.total);
            add_totals(&mut pending, &app.pending.total);
            let evicted = app.asks.iter().map(|&ask| &self.asks[ask]).filter(|ask| ask.is_preempted());
            evicted.for_each(|ask| preempted.add(ask.charge(), 1));
            add_totals(&mut earmarked, &self.earmarked_for(app));
            slots += u64::from(app.has_slot);
            below.extend(app.priorities.highest());
        }
        for child in queue.children.iter().map(|&child| &self.queues[child]) {
            add_totals(&mut allocated, &child.allocated);
            add_totals(&mut pending, &child.pending);
            add_totals(&mut preempted, &child.preempted);
            add_totals(&mut earmarked, &child.earmarked);
            slots += child.slots;
            below.extend(child.priority());
        }
        let (mut held, asks) = (Totals::default(), queue.apps.values().flat_map(|&app| &self.apps[app].asks));
        asks.filter(|&&ask| self.asks[ask].is(LedgerState::Held)).for_each(|&ask| held.add(self.asks[ask].charge(), 1));
        verify!(held == queue.held, "queue {path} has the wrong total of held room");
        let listed = [&queue.allocated, &queue.pending, &queue.preempted, &queue.earmarked];
        verify!(listed == [&allocated, &pending, &preempted, &earmarked], "queue {path} has the wrong totals");
        let allocated_apps = queue.apps.iter().filter(|&(_, &app)| self.apps[app].has_allocations());
        verify!(
            allocated_apps.eq(&queue.allocated_apps),
            "queue {path} lists the wrong applications as having allocations"
        );
        verify!(slots == queue.slots, "queue {path} counts {} running applications, not {slots}", queue.slots);
        verify!(Priorities::from_iter(below) == queue.below, "queue {path} has the wrong priorities");
        verify!(self.queues.is_stale(id) || queue.key == self.queue_order(id), "queue {path} is out of order");
        Ok(())
    }

    pub(crate) fn earmarked_for(&self, app: &App) -> Totals {
        let (mut earmarked, asks) = (Totals::default(), app.asks.iter().map(|&ask| &self.asks[ask]));
        asks.filter(|ask| ask.has_earmark()).for_each(|ask| earmarked.add(ask.charge(), 1));
        earmarked
    }

    fn audit_accounts(&self) -> Result<(), Discrepancy> {
        let mut recount = BTreeMap::<AccountId, (Totals, Totals, u64)>::new();
        for (_, app) in self.apps.iter() {
            for &account in &app.accounts {
                let (used, earmarked, slots) = recount.entry(account).or_default();
                add_totals(used, &app.allocated.total);
                add_totals(used, &app.placeholders.total);
                add_totals(earmarked, &self.earmarked_for(app));
                *slots += u64::from(app.has_account_slot);
            }
        }
        for (id, account) in self.accounts.iter() {
            let listed = (account.used.clone(), account.earmarked.clone(), account.slots);
            verify!(recount.get(&id) == Some(&listed), "the account of {:?} has the wrong totals", account.principal);
        }
        Ok(())
    }
}
