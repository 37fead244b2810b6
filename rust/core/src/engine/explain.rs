//! Why an ask waits, from the same checks that the cycle makes.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::Engine;
use crate::Name;
use crate::arena::{AskId, NodeId, PluginId};
use crate::ask::{Hold, Status};
use crate::config::Preemption;
use crate::devices::WHOLE;
use crate::host::{Answer, Host};
use crate::preemption::Planner;
use crate::queues::Holder;
use crate::ranking::{Breakdown, Plan};
use crate::resources::{ResourceId, quantity};
use crate::state::{Budget, Excess};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockerKind {
    Queue,
    Limit,
    Gang,
    Nodes,
    Share,
    Fault,
}

#[derive(Clone, Debug)]
pub struct Blocker {
    pub kind: BlockerKind,
    /// The queue, user, group, task group, plugin or nearest node.
    pub name: Option<Name>,
    pub shortfall: Option<(ResourceId, i128)>,
    /// How many nodes it rules out.
    pub nodes: usize,
    pub message: String,
}

impl Blocker {
    pub(super) fn new(kind: BlockerKind, name: Option<&Name>, message: String) -> Self {
        Self { kind, name: name.cloned(), shortfall: None, nodes: 0, message }
    }
}

/// What one node has against an ask. Filters are asked even where room is lacking.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub node: NodeId,
    pub shortfalls: Vec<(ResourceId, i128)>,
    pub refusal: Option<(PluginId, Name)>,
    /// The refusal is a `pre_filter`'s.
    pub early: bool,
}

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
    /// Empty if the ask has been placed, or the next cycle could place it.
    pub fn why_pending(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Vec<Blocker>> {
        match self.state.asks[ask].status {
            Status::Pending => (),
            Status::Replacing(placeholder) => {
                let message =
                    format!("it starts once the release of {} is confirmed", self.state.asks[placeholder].key);
                return Ok(vec![Blocker::new(BlockerKind::Gang, self.state.asks[ask].options.task_group(), message)]);
            }
            Status::Running | Status::Leaving { .. } => return Ok(Vec::new()),
        }
        if let Some(until) = self.aside_until(ask) {
            let message = format!("set aside until {} s, after a plugin's fault or a refusal", until.as_seconds());
            return Ok(vec![Blocker::new(BlockerKind::Fault, None, message)]);
        }
        if let Some((name, group)) = self.awaited_group(ask) {
            let message = match (group.placeholders, group.free.len()) {
                (all, 0) => format!("task group {name} has {all} placeholder(s) pending or leaving, and none to take"),
                (_, free) => format!("it must replace one of the {free} placeholder(s) of task group {name}"),
            };
            return Ok(vec![Blocker::new(BlockerKind::Gang, Some(name), message)]);
        }
        if let Some(blocker) = self.awaited_releases(ask) {
            return Ok(vec![blocker]);
        }
        self.absorb_invalidations(host);
        let full = self.state.lacks_slot(self.state.asks[ask].owner()).map(|budget| {
            self.budget_blocker(budget, |holder| format!("{holder} already runs as many applications as it may"))
        });
        let mut blockers: Vec<_> = full.into_iter().chain(self.gang_blocker(host, ask)?).collect();
        let (plan, claimed) = (self.plan(host, ask)?, self.claimed_with(ask));
        // What is held for the ask is not in its way.
        let lifted: Vec<_> = claimed.into_iter().map(|ask| (ask, self.state.unbook(ask))).collect();
        blockers.extend(self.state.excesses(ask).map(|excess| self.excess_blocker(excess)));
        let nodes = self.survey_nodes(host, &plan);
        lifted.into_iter().for_each(|(ask, placement)| self.state.book(ask, placement));
        blockers.extend(nodes?);
        if blockers.is_empty() && self.is_parked(ask) {
            let refused = |(reason, _): &(Name, u64)| {
                Blocker::new(BlockerKind::Nodes, None, format!("a node was refused: {reason}"))
            };
            blockers.extend(self.refusals(ask).iter().filter(|_| self.state.pipeline.reserves).map(refused));
        }
        let was_refused = |fellow| self.history(fellow).is_some_and(|history| history.gang_was_refused);
        if blockers.is_empty() && self.awaits_gang(ask) && self.fellows_of(ask).into_iter().any(was_refused) {
            let name = &self.state.app_of(ask).spec.name;
            let message = format!("gang {name} has room, but at its last try a plugin refused one of its members");
            blockers.push(Blocker::new(BlockerKind::Gang, Some(name), message));
        }
        if !blockers.is_empty() {
            blockers.extend(self.remedy_blockers(host, ask)?);
        }
        Ok(blockers)
    }

    /// One verdict per node of the ask's partition, in the node order.
    pub fn verdicts(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Vec<Verdict>> {
        self.absorb_invalidations(host);
        let (plan, state) = (self.plan(host, ask)?, &self.state);
        let verdict = |node: NodeId| {
            let refusal = plan.refusal_of(state, host, node)?.map(|refusal| (refusal.plugin, refusal.reason));
            let shortfalls = state.nodes[node].ledger.shortfalls(&plan.signature.demand).collect();
            Ok(Verdict { node, shortfalls, refusal, early: plan.refusal.is_some() })
        };
        let nodes = state.nodes.in_order().into_iter();
        nodes.filter(|&node| state.nodes[node].partition == plan.signature.partition).map(verdict).collect()
    }

    /// Where the ask would go if it preempted now, and the victims; for a gang, those of the whole gang.
    pub fn plan_preemption(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Option<(NodeId, Vec<AskId>)>> {
        self.sign_app_of(host, ask)?;
        if !self.state.asks[ask].options.allow_preempt_other || self.signature(ask).is_none() {
            return Ok(None);
        }
        Ok(match (self.state.switches.preemption, self.group_of(ask)) {
            (Preemption::None, _) | (_, Err(_)) => None,
            (Preemption::Yunikorn, _) => {
                let (plan, nodes_tried) = (self.plan(host, ask)?, self.state.first_excess(ask).is_none());
                Planner::new(&mut self.state, host, &plan).for_queue(nodes_tried)?.map(|it| (it.node, it.victims))
            }
            (Preemption::Priority | Preemption::Reclaim, Ok(group)) => {
                self.plan_eviction(host, &group)?.ok().map(|proposal| {
                    let own = proposal.layout.iter().find(|&&(member, _)| member == ask).unwrap_or(&proposal.layout[0]);
                    (own.1.node, proposal.victims)
                })
            }
        })
    }

    /// Sign the ask and the rest of its gang, as the next cycle would.
    pub(super) fn sign_app_of(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<()> {
        self.absorb_invalidations(host);
        self.refile_gangs();
        self.fellows_of(ask).into_iter().try_for_each(|ask| self.sign(host, ask))
    }

    fn is_parked(&self, ask: AskId) -> bool {
        self.backlogs.iter().any(|backlog| backlog.is_parked(ask))
    }

    /// The nodes that a pending ask may go to, best first, with each plugin's weighted score.
    pub fn scores(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Vec<Breakdown>> {
        self.absorb_invalidations(host);
        let plan = self.plan(host, ask)?;
        self.ranker.breakdown(&self.state, host, &plan)
    }

    fn budget_blocker(&self, budget: Budget, describe: impl FnOnce(&str) -> String) -> Blocker {
        let (kind, name, holder) = match budget {
            Budget::Queue(queue) => {
                let path = &self.state.queues[queue].path;
                (BlockerKind::Queue, path, format!("queue {path}"))
            }
            Budget::Account(account) => {
                let account = &self.state.accounts[account];
                let (kind, name) = match &account.holder {
                    Holder::User(name) => ("user", name),
                    Holder::Group(name) => ("group", name),
                };
                (BlockerKind::Limit, name, format!("{kind} {name} in queue {}", self.state.queues[account.queue].path))
            }
        };
        Blocker::new(kind, Some(name), describe(&holder))
    }

    fn excess_blocker(&self, Excess { budget, resource, shortfall }: Excess) -> Blocker {
        let maximum = quantity::format(self.state.maximum(budget, resource).unwrap_or(0), resource.unit());
        let excess = self.describe(resource, shortfall);
        let blocker =
            self.budget_blocker(budget, |holder| format!("{holder} would pass its max of {maximum} by {excess}"));
        Blocker { shortfall: Some((resource, shortfall)), ..blocker }
    }

    pub(super) fn describe(&self, resource: ResourceId, amount: i128) -> String {
        match resource {
            ResourceId::DEVICE => format!("{} GPU(s)", amount as f64 / WHOLE as f64),
            _ => format!("{} {}", quantity::format(amount, resource.unit()), self.state.names.name(resource)),
        }
    }

    fn survey_nodes(&self, host: &mut dyn Host, plan: &Plan) -> Answer<Vec<Blocker>> {
        let (state, required) = (&self.state, self.state.asks[plan.ask].options.required_node());
        let mut nodes = state.nodes.in_order();
        nodes.retain(|&node| state.nodes[node].partition == plan.signature.partition);
        nodes.retain(|&node| required.is_none_or(|name| *name == state.nodes[node].name));
        if nodes.is_empty() {
            let missing = |name| format!("its required node {name} is not registered");
            let message = required.map_or_else(|| "there are no nodes".into(), missing);
            return Ok(vec![Blocker::new(BlockerKind::Nodes, required, message)]);
        }
        // For each cause: how many nodes, and the one that comes nearest.
        let mut tally = BTreeMap::<Cause, (usize, i128, NodeId)>::new();
        for &node in &nodes {
            let causes = self.causes(host, plan, node)?;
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

    fn causes(&self, host: &mut dyn Host, plan: &Plan, id: NodeId) -> Answer<SmallVec<[(Cause, i128); 3]>> {
        let (state, ask, node) = (&self.state, &self.state.asks[plan.ask], &self.state.nodes[id]);
        let pinned = |ask: AskId| state.asks[ask].options.required_node().is_some();
        let outranks_it = |&other: &AskId| pinned(other) || !pinned(plan.ask);
        if node.drained && !pinned(plan.ask) {
            return Ok(smallvec![(Cause::Drained, 0)]);
        }
        if ask.reservation != Some(id) && node.reservations.iter().any(outranks_it) {
            return Ok(smallvec![(Cause::Reserved, 0)]);
        }
        let short: SmallVec<_> = node.ledger.shortfalls(&ask.demand).map(|(it, gap)| (Cause::Short(it), gap)).collect();
        if !short.is_empty()
            && node.ledger.claims > 0
            && state.ledger_without(id, &[Hold::Reserved, Hold::Pipelined]).fits(&ask.demand)
        {
            return Ok(smallvec![(Cause::Claimed, 0)]);
        }
        if !short.is_empty() {
            return Ok(short);
        }
        let cause = match plan.refusal_of(state, host, id)? {
            Some(it) => {
                Some(Cause::Filter { plugin: state.pipeline.plugin(it.plugin).name.clone(), reason: it.reason })
            }
            None => host.predicate(state, plan.ask, id)?.map(Cause::Predicate),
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
