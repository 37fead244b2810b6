//! Backfill of a plain ask on one held node.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::Entry;
use crate::ask::SharedDemand;
use crate::devices::Device;
use crate::engine::Engine;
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
pub(super) struct Candidates {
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

impl Candidates {
    pub fn node_changed(&mut self, node: NodeId) {
        self.changed_nodes.insert(node);
    }

    pub fn retry_blocked(&mut self) {
        while let Some(class) = self.blocked.pop_first() {
            self.changed_classes.insert(class);
        }
    }

    /// No candidate could start.
    pub fn finish(&mut self) {
        self.changed_nodes.clear();
        self.changed_classes.clear();
    }
}

/// The next ask to try of each class.
pub(super) struct Options(BTreeMap<Entry, Windows>);

impl Options {
    pub fn peek(&self) -> Option<Entry> {
        self.0.first_key_value().map(|(&entry, _)| entry)
    }
}

impl Engine {
    /// Add a signed ask to the candidates for backfill, or remove it.
    pub(super) fn list_lone_ask(&mut self, id: AskId, listed: bool) {
        let Some(duration) = self.state.asks[id].options.duration.filter(|_| self.signature(id).is_some()) else {
            return;
        };
        let (rounded, ask) = (self.size_class(id), &self.state.asks[id]);
        let (key, entry) = ((self.state.partition_of(id), rounded.serial()), (duration, ask.arrival, id));
        let Candidates { classes, changed_classes, blocked, .. } = &mut self.earmarks.backfill.lone;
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

    pub(super) fn lone_options(&mut self) -> Options {
        for &node in &self.earmarks.backfill.lone.changed_nodes {
            if let Some((until, _)) = self.earmarks.backfill.lone.unheld.take(node) {
                self.earmarks.backfill.lone.summaries.remove(&(until, node));
            }
            if let Some((until, ledger)) = self.ledger_without_hold(node) {
                self.earmarks.backfill.lone.summaries.insert((until, node), RoomSummary::of_room(&ledger));
                *self.earmarks.backfill.lone.unheld.entry(node) = Some((until, Box::new(ledger)));
            }
        }
        Options(self.shortest_of_each_class())
    }

    /// Try the first of the options. Returns whether it was placed.
    pub(super) fn backfill_lone(&mut self, host: &mut dyn Host, Options(options): &mut Options) -> Answer<bool> {
        let Some((entry @ (duration, _, ask), windows)) = options.pop_first() else { return Ok(false) };
        let in_time = windows.nodes.iter().filter(|&&(_, deadline)| self.state.now + duration <= deadline);
        let mut nodes: Vec<_> = in_time.map(|&(node, _)| node).collect();
        if nodes.is_empty() {
            return Ok(false);
        }
        let unheld = |node| self.earmarks.backfill.lone.unheld.get(node).and_then(Option::as_ref);
        nodes.retain(|&node| unheld(node).is_some_and(|(_, ledger)| ledger.fits(&self.state.asks[ask].demand)));
        if !nodes.is_empty() {
            if self.quota_block(ask).is_none()
                && self.backing_off_on_fault(ask, |engine| engine.backfill_on(host, ask, &nodes, duration))?
            {
                return Ok(true);
            }
            self.earmarks.backfill.lone.blocked.insert(windows.class);
        }
        let mut longer = self.earmarks.backfill.lone.classes[&windows.class].asks.range((Excluded(entry), Unbounded));
        options.extend(longer.next().map(|&next| (next, windows)));
        Ok(false)
    }

    fn deadline_on(&self, node: NodeId) -> Option<Time> {
        let holds = &self.earmarks.holds;
        Some(holds.get(holds.owner_of(self.state.nodes.get(node)?.partition, node)?)?.deadline())
    }

    /// Until when backfill might use a held node, and the node's ledger without the hold.
    fn ledger_without_hold(&self, node: NodeId) -> Option<(Time, Ledger)> {
        let start = self.deadline_on(node)?;
        // A gang's start also depends on its other nodes, which can change while this one does not.
        let is_for_a_gang = self.state.work_on(node, LedgerState::Held).iter().any(|&ask| self.is_member(ask));
        let until = if is_for_a_gang { Time::LIMIT } else { start };
        Some((until, self.state.ledger_without(node, &[LedgerState::Held])))
    }

    /// The shortest ask of each class that might fit some held node in time.
    fn shortest_of_each_class(&self) -> BTreeMap<Entry, Windows> {
        let (state, Candidates { classes, changed_nodes, changed_classes, summaries, unheld, .. }) =
            (&self.state, &self.earmarks.backfill.lone);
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
            let start = LazyCell::new(|| self.deadline_on(node).unwrap_or(state.now));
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

    fn backfill_on(&mut self, host: &mut dyn Host, ask: AskId, nodes: &[NodeId], duration: Time) -> Answer<bool> {
        let held: Vec<_> = nodes.iter().flat_map(|&node| self.state.work_on(node, LedgerState::Held)).collect();
        let (attempt, mut trial) = (self.attempt(host, ask)?, Transaction::new(&mut self.state));
        trial.remove_from_nodes(held);
        let search = Placer::for_allocation(&mut self.ranker, host).search(&trial, &attempt, Some(nodes))?;
        drop(trial);
        let Ok(placement) = search else { return Ok(false) };
        if let Some(owner) = self.earmarks.holds.owner_of(attempt.signature.partition, placement.node) {
            self.lend_hold(owner, self.state.now + duration);
        }
        self.allocate(ask, placement);
        Ok(true)
    }
}
