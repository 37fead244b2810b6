//! Short work on held room: what will end before the room is needed may use it meanwhile, shortest first.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::Engine;
use crate::arena::{AskId, Id, NodeId, SecondaryMap};
use crate::ask::{Demand, LedgerState};
use crate::devices::Device;
use crate::host::{Answer, Host};
use crate::nodes::Ledger;
use crate::placer::Placer;
use crate::resources::ResourceId;
use crate::time::Time;
use crate::transaction::Transaction;

/// What rules out most held nodes before their ledgers are looked at. An ask needs a node with as much of each.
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

/// The held nodes that asks of one signature fit, and when each is needed.
struct Windows {
    signature: u64,
    nodes: Vec<(NodeId, Time)>,
}

/// The pending asks that say how long they run, and what has changed since none of them could backfill.
#[derive(Debug, Default)]
pub(super) struct Backfill {
    by_signature: BTreeMap<u64, BTreeSet<Entry>>,
    /// For each held node, by when its room is needed: with the hold lifted, as of its last change.
    summaries: BTreeMap<(Time, NodeId), RoomSummary>,
    /// The time that each is listed under there, and its ledger.
    lifted: SecondaryMap<NodeId, Option<(Time, Box<Ledger>)>>,
    changed_nodes: BTreeSet<NodeId>,
    changed_signatures: BTreeSet<u64>,
    /// Signatures that would have fitted but for a quota or a hook, which can change while no held node does.
    quota_or_hook_blocked: BTreeSet<u64>,
}

impl Backfill {
    pub fn node_changed(&mut self, node: NodeId) {
        self.changed_nodes.insert(node);
    }

    pub fn retry_quota_or_hook_blocked(&mut self) {
        while let Some(signature) = self.quota_or_hook_blocked.pop_first() {
            self.changed_signatures.insert(signature);
        }
    }
}

impl Engine {
    /// List or unlist a signed ask.
    pub(super) fn list_for_backfill(&mut self, id: AskId, listed: bool) {
        let Some(duration) = self.state.asks[id].options.duration else { return };
        let Some(signature) = self.signature(id).map(|signature| signature.serial()) else { return };
        let entry = (duration, self.state.asks[id].arrival, id);
        let asks = self.backfill.by_signature.entry(signature).or_default();
        if !listed {
            asks.remove(&entry);
        } else if asks.insert(entry)
            && (asks.first() == Some(&entry) || self.backfill.quota_or_hook_blocked.contains(&signature))
        {
            self.backfill.changed_signatures.insert(signature);
        }
        if asks.is_empty() {
            self.backfill.by_signature.remove(&signature);
            self.backfill.changed_signatures.remove(&signature);
        }
    }

    /// Returns whether an ask was placed.
    pub(super) fn try_backfill(&mut self, host: &mut dyn Host) -> Answer<bool> {
        for &node in &self.backfill.changed_nodes {
            if let Some((until, _)) = self.backfill.lifted.take(node) {
                self.backfill.summaries.remove(&(until, node));
            }
            if let Some((until, ledger)) = self.lift_hold(node) {
                self.backfill.summaries.insert((until, node), RoomSummary::of_room(&ledger));
                *self.backfill.lifted.entry(node) = Some((until, Box::new(ledger)));
            }
        }
        let mut options = self.backfill_options();
        while let Some((entry @ (duration, _, ask), windows)) = options.pop_first() {
            let in_time = windows.nodes.iter().filter(|&&(_, start)| self.state.now + duration <= start);
            let nodes: Vec<_> = in_time.map(|&(node, _)| node).collect();
            if nodes.is_empty() {
                continue;
            }
            if self.quota_block(ask).is_none()
                && self.backing_off_on_fault(ask, |engine| engine.backfill_on(host, ask, &nodes))?
            {
                return Ok(true);
            }
            self.backfill.quota_or_hook_blocked.insert(windows.signature);
            let mut longer = self.backfill.by_signature[&windows.signature].range((Excluded(entry), Unbounded));
            options.extend(longer.next().map(|&next| (next, windows)));
        }
        self.backfill.changed_nodes.clear();
        self.backfill.changed_signatures.clear();
        Ok(false)
    }

    /// Until when a held node might be used, and its ledger without the hold.
    fn lift_hold(&self, node: NodeId) -> Option<(Time, Ledger)> {
        let start = self.earmarks.start_on(self.state.nodes.get(node)?.partition, node)?;
        // A gang's start moves with its other nodes too.
        let is_for_a_gang = self.state.work_on(node, LedgerState::Held).iter().any(|&ask| self.is_member(ask));
        let until = if is_for_a_gang { Time::LIMIT } else { start };
        Some((until, self.state.ledger_without(node, &[LedgerState::Held])))
    }

    /// The shortest ask of each signature that fits some held node in time.
    fn backfill_options(&self) -> BTreeMap<Entry, Windows> {
        let (state, Backfill { by_signature, changed_nodes, changed_signatures, .. }) = (&self.state, &self.backfill);
        let mut options = BTreeMap::<_, Windows>::new();
        if by_signature.is_empty() || (changed_nodes.is_empty() && changed_signatures.is_empty()) {
            return options;
        }
        let mut nodes = changed_nodes.clone();
        for &(duration, _, ask) in changed_signatures.iter().filter_map(|it| by_signature.get(it)?.first()) {
            let needs = RoomSummary::of_needs(&state.asks[ask].demand);
            let in_time = self.backfill.summaries.range((state.now + duration, NodeId::new(0))..);
            nodes.extend(in_time.filter(|(_, has)| has.covers(&needs)).map(|(&(_, node), _)| node));
        }
        for node in nodes {
            let Some((_, ledger)) = self.backfill.lifted.get(node).and_then(Option::as_ref) else { continue };
            let start =
                LazyCell::new(|| self.earmarks.start_on(state.nodes[node].partition, node).unwrap_or(state.now));
            let consider = |&signature: &u64| {
                if let Some(&first @ (duration, _, ask)) = by_signature.get(&signature).and_then(BTreeSet::first)
                    && ledger.fits(&state.asks[ask].demand)
                    && state.now < *start
                    && state.now + duration <= *start
                    && state.nodes.open(state.partition_of(ask)).contains(node)
                {
                    options.entry(first).or_insert(Windows { signature, nodes: Vec::new() }).nodes.push((node, *start));
                }
            };
            if changed_nodes.contains(&node) {
                by_signature.keys().for_each(consider);
            } else {
                changed_signatures.iter().for_each(consider);
            }
        }
        options
    }

    fn backfill_on(&mut self, host: &mut dyn Host, ask: AskId, nodes: &[NodeId]) -> Answer<bool> {
        let held: Vec<_> = nodes.iter().flat_map(|&node| self.state.work_on(node, LedgerState::Held)).collect();
        let (attempt, mut trial) = (self.attempt(host, ask)?, Transaction::new(&mut self.state));
        trial.remove_from_nodes(held);
        let search = Placer::binding(&mut self.ranker, host).search(&trial, &attempt, Some(nodes))?;
        drop(trial);
        Ok(search.map(|placement| self.allocate(ask, placement)).is_ok())
    }
}
