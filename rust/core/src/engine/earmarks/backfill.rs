//! Backfill: an ask that will end before held room is needed may use that room meanwhile, shortest first.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::ask::SharedDemand;
use crate::devices::Device;
use crate::engine::{Earmarks, Engine};
use crate::nodes::Ledger;
use crate::placer::Placer;
use crate::prelude::*;
use crate::transaction::Transaction;

/// A few amounts that rule out most held nodes for an ask without a look at their ledgers.
#[derive(Clone, Copy, Debug, Default)]
struct RoomSummary {
    /// CPU, memory, shares of all devices, and the share of one.
    amounts: [i64; 4],
}

impl RoomSummary {
    fn new(amount: impl Fn(ResourceId) -> i64, one_device: i64) -> Self {
        let [cpu, memory, devices] = [ResourceId::CPU, ResourceId::MEMORY, ResourceId::DEVICE].map(amount);
        Self { amounts: [cpu, memory, devices, one_device] }
    }

    fn of_room(ledger: &Ledger) -> Self {
        Self::new(|it| ledger.room(it).max(0), ledger.devices.iter().map(Device::free_share).fold(0, i64::max))
    }

    fn of_needs(Demand { needs, gpu, .. }: &Demand) -> Self {
        Self::new(|it| needs.or_zero(it), gpu.share * i64::from(gpu.count > 0))
    }

    fn covers(&self, other: &Self) -> bool {
        self.amounts.iter().zip(other.amounts).all(|(&has, needs)| has >= needs)
    }
}

/// An ask, ordered by how long it runs and then by arrival.
type Entry = (Time, u64, AskId);

/// A partition, and the serial of a size class.
type ClassKey = (PartitionId, u64);

/// The candidates for backfill of one size class, shortest first.
#[derive(Clone, Debug)]
struct Class {
    rounded: SharedDemand,
    /// The size of all its asks, for as long as they have only had one.
    exact: Option<SharedDemand>,
    asks: BTreeSet<Entry>,
}

impl Class {
    fn at_least(&self) -> &Demand {
        self.exact.as_ref().unwrap_or(&self.rounded)
    }
}

/// The held nodes that asks of one class might fit, and when each is needed.
#[derive(Clone)]
struct Windows {
    class: ClassKey,
    nodes: Vec<(NodeId, Time)>,
}

/// The pending asks that have a duration, and what has changed since none of them could backfill.
#[derive(Clone, Debug, Default)]
pub(super) struct Backfill {
    classes: BTreeMap<ClassKey, Class>,
    /// Each held node's room without its hold, ordered by when the hold needs it.
    summaries: BTreeMap<(Time, NodeId), RoomSummary>,
    /// Each held node's time in `summaries`, and its ledger without the hold.
    unheld: SecondaryMap<NodeId, Option<(Time, Box<Ledger>)>>,
    changed_nodes: BTreeSet<NodeId>,
    changed_classes: BTreeSet<ClassKey>,
    /// Classes in which an ask fitted but was stopped by a quota or a hook, which can change while no held node does.
    blocked: BTreeSet<ClassKey>,
}

impl Backfill {
    pub fn node_changed(&mut self, node: NodeId) {
        self.changed_nodes.insert(node);
    }
}

impl Earmarks {
    pub fn retry_blocked_backfill(&mut self) {
        while let Some(class) = self.backfill.blocked.pop_first() {
            self.backfill.changed_classes.insert(class);
        }
    }

    pub fn clear_backfill(&mut self) {
        self.backfill = Backfill::default();
    }
}

impl Engine {
    /// Add a signed ask to the candidates for backfill, or remove it.
    pub(crate) fn list_for_backfill(&mut self, id: AskId, listed: bool) {
        let Some(duration) = self.state.asks[id].options.duration.filter(|_| self.signature(id).is_some()) else {
            return;
        };
        let (rounded, ask) = (self.size_class(id), &self.state.asks[id]);
        let (key, entry) = ((self.state.partition_of(id), rounded.serial()), (duration, ask.arrival, id));
        let Backfill { classes, changed_classes, blocked, .. } = &mut self.earmarks.backfill;
        if listed {
            let new = || Class { rounded, exact: Some(ask.demand.clone()), asks: BTreeSet::new() };
            let class = classes.entry(key).or_insert_with(new);
            class.exact.take_if(|exact| *exact != ask.demand);
            // An ask of the same size as a shorter one cannot fit where that one did not.
            if class.asks.insert(entry)
                && (class.exact.is_none() || class.asks.first() == Some(&entry) || blocked.contains(&key))
            {
                changed_classes.insert(key);
            }
        } else if classes.get_mut(&key).is_some_and(|class| class.asks.remove(&entry) && class.asks.is_empty()) {
            classes.remove(&key);
            changed_classes.remove(&key);
        }
    }

    /// Returns whether an ask was placed.
    pub(crate) fn try_backfill(&mut self, host: &mut dyn Host) -> Answer<bool> {
        for &node in &self.earmarks.backfill.changed_nodes {
            if let Some((until, _)) = self.earmarks.backfill.unheld.take(node) {
                self.earmarks.backfill.summaries.remove(&(until, node));
            }
            if let Some((until, ledger)) = self.ledger_without_hold(node) {
                self.earmarks.backfill.summaries.insert((until, node), RoomSummary::of_room(&ledger));
                *self.earmarks.backfill.unheld.entry(node) = Some((until, Box::new(ledger)));
            }
        }
        let mut options = self.backfill_options();
        while let Some((entry @ (duration, _, ask), windows)) = options.pop_first() {
            let in_time = windows.nodes.iter().filter(|&&(_, start)| self.state.now + duration <= start);
            let mut nodes: Vec<_> = in_time.map(|&(node, _)| node).collect();
            if nodes.is_empty() {
                continue;
            }
            let unheld = |node| self.earmarks.backfill.unheld.get(node).and_then(Option::as_ref);
            nodes.retain(|&node| unheld(node).is_some_and(|(_, ledger)| ledger.fits(&self.state.asks[ask].demand)));
            if !nodes.is_empty() {
                if self.quota_block(ask).is_none()
                    && self.backing_off_on_fault(ask, |engine| engine.backfill_on(host, ask, &nodes))?
                {
                    self.ranker.stats.backfills += 1;
                    return Ok(true);
                }
                self.earmarks.backfill.blocked.insert(windows.class);
            }
            let mut longer = self.earmarks.backfill.classes[&windows.class].asks.range((Excluded(entry), Unbounded));
            options.extend(longer.next().map(|&next| (next, windows)));
        }
        self.earmarks.backfill.changed_nodes.clear();
        self.earmarks.backfill.changed_classes.clear();
        Ok(false)
    }

    /// Until when backfill might use a held node, and the node's ledger without the hold.
    fn ledger_without_hold(&self, node: NodeId) -> Option<(Time, Ledger)> {
        let start = self.earmarks.start_on(self.state.nodes.get(node)?.partition, node)?;
        // A gang's start also depends on its other nodes, which can change while this one does not.
        let is_for_a_gang = self.state.work_on(node, LedgerState::Held).iter().any(|&ask| self.is_member(ask));
        let until = if is_for_a_gang { Time::LIMIT } else { start };
        Some((until, self.state.ledger_without(node, &[LedgerState::Held])))
    }

    /// The shortest ask of each class that might fit some held node in time.
    fn backfill_options(&self) -> BTreeMap<Entry, Windows> {
        let (state, Backfill { classes, changed_nodes, changed_classes, summaries, unheld, .. }) =
            (&self.state, &self.earmarks.backfill);
        let mut options = BTreeMap::<_, Windows>::new();
        if classes.is_empty() || (changed_nodes.is_empty() && changed_classes.is_empty()) {
            return options;
        }
        let mut nodes = changed_nodes.clone();
        for class in changed_classes.iter().filter_map(|key| classes.get(key)) {
            let (needs, shortest) =
                (RoomSummary::of_needs(class.at_least()), class.asks.first().map_or(Time::ZERO, |it| it.0));
            let in_time = summaries.range((state.now + shortest, NodeId::new(0))..);
            nodes.extend(in_time.filter(|(_, has)| has.covers(&needs)).map(|(&(_, node), _)| node));
        }
        for node in nodes {
            let Some((_, ledger)) = unheld.get(node).and_then(Option::as_ref) else { continue };
            let start =
                LazyCell::new(|| self.earmarks.start_on(state.nodes[node].partition, node).unwrap_or(state.now));
            let consider = |(&key, class): (&ClassKey, &Class)| {
                if let Some(&first @ (duration, ..)) = class.asks.first()
                    && ledger.fits(class.at_least())
                    && state.now < *start
                    && state.now + duration <= *start
                    && state.nodes.open(key.0).contains(node)
                {
                    options
                        .entry(first)
                        .or_insert(Windows { class: key, nodes: Vec::new() })
                        .nodes
                        .push((node, *start));
                }
            };
            if changed_nodes.contains(&node) {
                classes.iter().for_each(consider);
            } else {
                changed_classes.iter().filter_map(|key| classes.get_key_value(key)).for_each(consider);
            }
        }
        options
    }

    fn backfill_on(&mut self, host: &mut dyn Host, ask: AskId, nodes: &[NodeId]) -> Answer<bool> {
        let held: Vec<_> = nodes.iter().flat_map(|&node| self.state.work_on(node, LedgerState::Held)).collect();
        let (attempt, mut trial) = (self.attempt(host, ask)?, Transaction::new(&mut self.state));
        trial.remove_from_nodes(held);
        let search = Placer::for_allocation(&mut self.ranker, host).search(&trial, &attempt, Some(nodes))?;
        drop(trial);
        Ok(search.map(|placement| self.allocate(ask, placement)).is_ok())
    }
}
