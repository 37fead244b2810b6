//! What the nodes have against an ask, summed up by cause.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::{Blocker, BlockerKind, Engine};
use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::LedgerState;
use crate::host::{Answer, Host};
use crate::ranking::Attempt;
use crate::resources::ResourceId;

/// What rules one node out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Short(ResourceId),
    Filter { plugin: Name, reason: Name },
    Predicate(Name),
    Drained,
    Claimed,
    Reserved,
}

impl Engine {
    /// Empty if some node would take the ask.
    pub(super) fn survey_nodes(&self, host: &mut dyn Host, attempt: &Attempt) -> Answer<Vec<Blocker>> {
        let (state, required) = (&self.state, self.state.asks[attempt.ask].options.required_node());
        let mut nodes = state.nodes.in_order();
        nodes.retain(|&node| state.nodes[node].partition == attempt.signature.partition);
        nodes.retain(|&node| required.is_none_or(|name| *name == state.nodes[node].name));
        if nodes.is_empty() {
            let missing = |name| format!("its required node {name} is not registered");
            let message = required.map_or_else(|| "there are no nodes".into(), missing);
            return Ok(vec![Blocker::new(BlockerKind::Nodes, required, message)]);
        }
        let gpu = &attempt.signature.demand.gpu;
        let mut devices = nodes.iter().flat_map(|&node| &state.nodes[node].ledger.devices);
        if gpu.count > 0 && !gpu.models.is_empty() && !devices.any(|device| gpu.allows(&device.spec.model)) {
            let message =
                format!("{0} of {0} nodes have no GPU of the model {1}", nodes.len(), gpu.models.join(" or "));
            return Ok(vec![Blocker { nodes: nodes.len(), ..Blocker::new(BlockerKind::Nodes, None, message) }]);
        }
        // For each cause: how many nodes, and the one that comes nearest.
        let mut tally = BTreeMap::<Cause, (usize, i128, NodeId)>::new();
        for &node in &nodes {
            let causes = self.causes(host, attempt, node)?;
            if causes.is_empty() {
                return Ok(Vec::new());
            }
            for (cause, gap) in causes {
                let seen = tally.entry(cause).or_insert((0, gap, node));
                *seen = if gap < seen.1 { (seen.0 + 1, gap, node) } else { (seen.0 + 1, seen.1, seen.2) };
            }
        }
        let mut blockers: Vec<_> =
            tally.into_iter().map(|(it, seen)| self.node_blocker(it, seen, nodes.len())).collect();
        blockers.sort_by_key(|blocker| std::cmp::Reverse(blocker.nodes));
        Ok(blockers)
    }

    fn causes(&self, host: &mut dyn Host, attempt: &Attempt, id: NodeId) -> Answer<SmallVec<[(Cause, i128); 3]>> {
        let (state, ask, node) = (&self.state, &self.state.asks[attempt.ask], &self.state.nodes[id]);
        let outranks_it = |&other: &AskId| state.is_pinned(other) || !state.is_pinned(attempt.ask);
        if node.drained && !state.is_pinned(attempt.ask) {
            return Ok(smallvec![(Cause::Drained, 0)]);
        }
        if ask.reserved_node != Some(id) && node.reservations.iter().any(outranks_it) {
            return Ok(smallvec![(Cause::Reserved, 0)]);
        }
        let short: SmallVec<_> = node.ledger.shortfalls(&ask.demand).map(|(it, gap)| (Cause::Short(it), gap)).collect();
        if !short.is_empty()
            && node.ledger.earmarks > 0
            && state.ledger_without(id, &[LedgerState::Held, LedgerState::Pipelined]).fits(&ask.demand)
        {
            return Ok(smallvec![(Cause::Claimed, 0)]);
        }
        if !short.is_empty() {
            return Ok(short);
        }
        let cause = match attempt.refusal_of(state, host, id)? {
            Some(it) => {
                Some(Cause::Filter { plugin: state.pipeline.plugin(it.plugin).name.clone(), reason: it.reason })
            }
            None => host.predicate(state, attempt.ask, id)?.map(Cause::Predicate),
        };
        Ok(cause.into_iter().map(|cause| (cause, 0)).collect())
    }

    fn node_blocker(&self, cause: Cause, (count, gap, nearest): (usize, i128, NodeId), all: usize) -> Blocker {
        let nearest = &self.state.nodes[nearest].name;
        let (name, shortfall, what) = match &cause {
            Cause::Short(resource) => {
                let what = format!("lack room; the nearest, {nearest}, is short of {}", self.describe(*resource, gap));
                (Some(nearest), Some((*resource, gap)), what)
            }
            Cause::Filter { plugin, reason } => (Some(plugin), None, format!("are refused by {plugin}: {reason}")),
            Cause::Predicate(reason) => (None, None, format!("are refused by the resource manager: {reason}")),
            Cause::Claimed => (None, None, "have room, but it is promised to other asks".into()),
            Cause::Drained => (None, None, "are drained".into()),
            Cause::Reserved => (None, None, "are reserved for other asks".into()),
        };
        let message = format!("{count} of {all} nodes {what}");
        Blocker { shortfall, nodes: count, ..Blocker::new(BlockerKind::Nodes, name, message) }
    }
}
