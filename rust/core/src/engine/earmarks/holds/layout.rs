//! Laying a hold out where its job can start soonest, and moving it when that changes.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::{Gain, Hold, HoldKind};
use crate::backlog::{Block, RequeueEvent};
use crate::engine::{AttemptResult, ClusterEvent, EarmarkOwner, Engine, NodeChange};
use crate::forecast::{first_with_room, known_ends, when_held_room_is_free, when_it_fits, when_quotas_allow};
use crate::nodes::NodeSet;
use crate::output::EventKind;
use crate::placer::{FreeNodes, Group, HoldFinder, HoldLimits, Layout, Placer, Room};
use crate::prelude::*;
use crate::ranking::RetryOn;
use crate::transaction::Transaction;

pub(super) struct Request {
    pub kind: HoldKind,
    pub max_nodes: usize,
    /// The holds that end for this one wherever it is laid out, since it needs their quota.
    pub in_the_way: Vec<EarmarkOwner>,
}

pub(super) struct Found {
    layout: Layout,
    /// When the layout's room will be free, and when the quotas will allow it. Either is `Time::LIMIT` if unknown.
    horizon: Time,
    quota_start: Time,
}

pub(super) struct Failure {
    pub retry_on: RetryOn,
    pub met_other_holds: bool,
}

/// The layouts that are tried for one hold.
struct HoldSearch<'a> {
    placer: Placer<'a>,
    group: &'a Group,
    limits: HoldLimits<'a>,
    met_other_holds: bool,
}

impl HoldSearch<'_> {
    fn lay_out(&mut self, state: &mut State, rooms: &[Room]) -> Answer<Option<Layout>> {
        let mut finder = HoldFinder::new(rooms, &self.limits);
        let layout = self.placer.lay_out(state, self.group, &mut finder);
        self.met_other_holds |= finder.met_other_holds;
        layout
    }

    /// A lone ask's layout. It looks only at the nodes nearest to having room, so its cost does not grow with their work.
    fn nearest(&mut self, state: &mut State) -> Answer<Option<(Layout, Time)>> {
        let demand = &self.group.members[0].signature.demand;
        let Some(layout) = self.lay_out(state, &[Room::All])? else { return Ok(None) };
        let time = when_it_fits(state, layout[0].1.node, demand);
        Ok(Some((layout, time)))
    }

    /// The layout whose room is free soonest, but not before `from`, and that time.
    ///
    /// If the known ends free too little, it takes the room that is free now, and the rest where least is lacking.
    fn soonest(&mut self, state: &mut State, from: Time) -> Answer<Option<(Layout, Time)>> {
        let times = if from == Time::LIMIT { vec![from] } else { self.times_to_try(state, from) };
        if let Some(&first) = times.first()
            && let Some(layout) = self.lay_out(state, &[Room::FreeBy(first)])?
        {
            return Ok(Some((layout, first)));
        }
        let Some(layout) = self.lay_out(state, &[Room::FreeBy(state.now), Room::All])? else { return Ok(None) };
        let (mut best, mut untried) = ((layout, Time::LIMIT), times.get(1..).unwrap_or_default());
        while let (earlier, [time, later @ ..]) = untried.split_at(untried.len() / 2) {
            match self.lay_out(state, &[Room::FreeBy(*time)])? {
                Some(layout) => (best, untried) = ((layout, *time), earlier),
                None => untried = later,
            }
        }
        Ok(Some(best))
    }

    /// The first time at which the nodes add up to enough room, and each known end after it.
    fn times_to_try(&self, state: &State, from: Time) -> Vec<Time> {
        let displaceable = self.limits.yielding.iter().filter(|&node| self.limits.may_displace(state, node));
        let displaced = displaceable.flat_map(|node| state.work_on(node, LedgerState::Held));
        let ends = ends_with_holds_lifted(state, self.group.lead(), displaced);
        let first = match self.group.commonest_size(state) {
            Some((member, count)) => first_with_room(state, member.ask, count, &ends),
            None => Some(state.now),
        };
        let Some(first) = first.map(|first| first.max(from)) else { return Vec::new() };
        let mut times: Vec<_> =
            [first].into_iter().chain(ends.iter().map(|it| it.0).filter(|&it| it > first)).collect();
        times.dedup();
        times
    }
}

/// The known ends in the ask's partition, after those of the `held` asks, which give their room up at once.
fn ends_with_holds_lifted(state: &State, ask: AskId, held: impl Iterator<Item = AskId>) -> Vec<(Time, AskId)> {
    held.map(|ask| (state.now, ask)).chain(known_ends(state, state.partition_of(ask))).collect()
}

impl Engine {
    /// Whether the nodes have room for the group now. If not, `block` gains the events that could give it.
    pub(super) fn fits_but_for_quotas(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        block: &mut Block,
    ) -> Answer<bool> {
        let (lead, excluded) = (group.lead(), self.excluded_nodes(group.lead()));
        let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded);
        let fits =
            !group.lacks_room(&self.state, &[]) && placer.lay_out(&mut self.state, group, &mut FreeNodes)?.is_some();
        if !fits {
            block.also_retry_on(lead, placer.retry_on);
            let room = RequeueEvent::Room(self.state.partition_of(lead), self.scarcest_for(lead, false));
            block.events.push(if group.is_uniform(&self.state) { room } else { RequeueEvent::Freed });
        }
        Ok(fits)
    }

    pub(super) fn lay_out_hold(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        request: &Request,
    ) -> Answer<Result<Found, Failure>> {
        let (lead, excluded) = (group.lead(), self.excluded_nodes(group.lead()));
        let avoided = self.retry_state(lead).map(|retry| retry.last_held_nodes.clone()).unwrap_or_default();
        let yielding = self.yielding_nodes(request.kind, lead);
        let limits = HoldLimits { max_nodes: request.max_nodes, yielding, avoided: &avoided };
        let lifted = self.owner(lead).into_iter().chain(request.in_the_way.iter().copied());
        let lifted: Vec<_> = lifted.flat_map(|owner| self.earmarks.asks_of(owner)).copied().collect();
        let is_new = lifted.is_empty();

        let mut trial = Transaction::new(&mut self.state);
        trial.remove_from_nodes(lifted);
        let (app, now) = (trial.asks[lead].owner(), trial.now);
        let quota_start =
            if trial.is_capped(app) { when_quotas_allow(&trial, app, &group.least_total(&trial)) } else { now };
        let placer = Placer::on_trial(&mut self.ranker, host, &excluded);
        let mut search = HoldSearch { placer, group, limits, met_other_holds: false };
        let mut found = match group.members.len() {
            1 if quota_start == now => search.nearest(&mut trial)?,
            _ => search.soonest(&mut trial, quota_start)?,
        };
        // If the room is free and no hold is in the way, something else has refused the group, and waiting cannot help.
        let is_held = |layout: &Layout| layout.iter().any(|(_, place)| trial.nodes[place.node].ledger.earmarks > 0);
        let lacks_more = trial.lacks_room_for_late_members(lead);
        let is_useless =
            |(layout, horizon): &mut (Layout, Time)| !lacks_more && *horizon <= now && is_new && !is_held(layout);
        if found.take_if(is_useless).is_some() {
            // Work that starts may take that room, and then there is something to wait for.
            search.placer.retry_on = search.placer.retry_on.max(RetryOn::NodeChange);
        }
        let failure = Failure { retry_on: search.placer.retry_on, met_other_holds: search.met_other_holds };
        Ok(found.map(|(layout, horizon)| Found { layout, horizon, quota_start }).ok_or(failure))
    }

    /// The nodes of the holds that give way to this one. No two holds give way to each other.
    fn yielding_nodes(&self, kind: HoldKind, lead: AskId) -> NodeSet {
        let (holds, partition) = (&self.earmarks.holds, self.state.partition_of(lead));
        let extra = holds.extra_nodes.get(partition).filter(|_| kind != HoldKind::Extra);
        let mut nodes = extra.cloned().unwrap_or_default();
        if kind == HoldKind::Head && self.awaits_gang(lead) {
            for other in self.holds_that_yield_to_a_gang(lead) {
                holds.by_owner[&other].nodes().for_each(|node| nodes.set(node, true));
            }
        }
        let own = self.owner(lead).and_then(|owner| holds.get(owner));
        own.into_iter().flat_map(Hold::nodes).for_each(|node| nodes.set(node, false));
        nodes
    }

    pub(super) fn make_hold(&mut self, group: &Group, request: &Request, found: Found) -> AttemptResult {
        let (lead, owner) = (group.lead(), self.owner_to_be(group.lead()));
        for &other in &request.in_the_way {
            self.drop_earmark(self.earmarks.lead_of(other));
        }
        self.displace_holds(owner, &found.layout);
        self.ranker.stats.holds += usize::from(self.owner(lead).is_none());
        let Found { layout, horizon, quota_start } = found;
        self.earmark(layout, LedgerState::Held);
        self.track_hold(owner, request.kind, (horizon, quota_start));
        self.start_timeout(owner);
        if request.kind == HoldKind::Head {
            self.pass_turn();
            if self.earmarks.holds.heads(self.state.partition_of(lead)).nth(1).is_some() {
                // The jobs that have been refused an extra hold behind the other head may have one behind this.
                self.notify(ClusterEvent::HoldsAllowed);
            }
        }
        AttemptResult::Decided
    }

    fn displace_holds(&mut self, owner: EarmarkOwner, layout: &Layout) {
        for (_, Placement { node, .. }) in layout {
            let other = self.earmarks.holds.owner_of(self.state.nodes[*node].partition, *node);
            if let Some(other) = other.filter(|&other| other != owner) {
                self.drop_earmark(self.earmarks.lead_of(other));
            }
        }
    }

    /// Start to follow the nodes on which the owner's asks have just been entered as held.
    fn track_hold(&mut self, owner: EarmarkOwner, kind: HoldKind, (horizon, quota_start): (Time, Time)) {
        let (state, asks) = (&self.state, self.earmarks.asks_of(owner));
        let start_on = |&node| (node, when_held_room_is_free(state, node, state.now));
        let node_starts: BTreeMap<_, _> = self.nodes_of(asks).iter().map(start_on).collect();
        let mut sizes = SmallVec::new();
        for demand in asks.iter().map(|&ask| &state.asks[ask].demand) {
            sizes.extend((!sizes.contains(demand)).then(|| demand.clone()));
        }
        let quota_start = if quota_start == Time::LIMIT { state.now } else { quota_start };
        let created = asks.iter().map(|&ask| state.asks[ask].created).fold(Time::LIMIT, Time::min);
        let start = node_starts.values().copied().fold(quota_start, Time::max);
        let mut hold = Hold {
            kind,
            created,
            wait: (start - created).max(Time::ZERO),
            sizes,
            start,
            node_starts,
            quota_start,
            horizon,
            places: Default::default(),
            delayed_from: Time::LIMIT,
            slack: Time::ZERO,
            lacked: 0.0,
            openings: self.earmarks.holds.openings,
        };
        hold.update_slack(state.now);
        let partition = state.partition_of(asks[0]);
        hold.nodes().for_each(|node| self.earmarks.backfill.held_node_changed(node));
        self.earmarks.holds.insert(partition, owner, hold);
    }

    /// Lay out again a hold for which there may be better nodes. Returns whether there was one.
    ///
    /// This comes before the attempts, so that the hold gets the room that has just been freed. While an ask of a higher
    /// priority waits in the hold's queue, it comes only with `is_last`, once they are over.
    pub(crate) fn move_a_hold(&mut self, host: &mut dyn Host, is_last: bool) -> Answer<bool> {
        let is_outranked = |owner| {
            let (state, lead) = (&self.state, self.earmarks.lead_of(owner));
            state.queues[state.leaf_of(lead)].below.highest() > Some(state.asks[lead].options.priority)
        };
        let Some((&owner, &gain)) = self.earmarks.holds.stale.iter().find(|&(&it, _)| is_last || !is_outranked(it))
        else {
            return Ok(false);
        };
        self.earmarks.holds.stale.remove(&owner);
        let lead = self.earmarks.lead_of(owner);
        let Some(group) = self.group_of(lead).ok().filter(|group| !group.members.is_empty()) else { return Ok(true) };
        let Hold { kind, horizon, .. } = self.earmarks.holds.by_owner[&owner];
        if gain == Gain::EarlierStart && group.members.len() > 1 && !self.might_start_sooner(owner, &group, horizon) {
            return Ok(true);
        }
        let request = Request { kind, max_nodes: usize::MAX, in_the_way: Vec::new() };
        let found = self.backing_off_on_fault(lead, |engine| engine.lay_out_hold(host, &group, &request))?;
        // The search for a lone ask does not look at every node, so it may find a worse one.
        let is_better = |found: &Found| group.members.len() > 1 || kind != HoldKind::Head || found.horizon < horizon;
        if let Some(found) = found.ok().filter(is_better) {
            self.move_hold(owner, found);
        }
        Ok(true)
    }

    /// Whether the nodes add up to enough room at another time than `horizon`. Counting costs far less than a layout.
    fn might_start_sooner(&mut self, owner: EarmarkOwner, group: &Group, horizon: Time) -> bool {
        let Some((member, count)) = group.commonest_size(&self.state).filter(|_| horizon < Time::LIMIT) else {
            return true;
        };
        if !self.ranker.is_full_scan()
            && self.state.now + Time::TICK < horizon
            && let Some(hold) = self.earmarks.holds.get_mut(owner)
        {
            return !hold.places.is_first_with_room(&self.state, member.ask, count, horizon);
        }
        let ends = ends_with_holds_lifted(&self.state, member.ask, self.held_asks());
        first_with_room(&self.state, member.ask, count, &ends).is_none_or(|first| first != horizon)
    }

    /// Unlike dropping the hold and making another, this tells the queue only of the nodes whose room changes.
    fn move_hold(&mut self, owner: EarmarkOwner, Found { layout, horizon, quota_start }: Found) {
        self.displace_holds(owner, &layout);
        let partition = self.state.partition_of(layout[0].0);
        let (Some(old), Some(earmark)) =
            (self.earmarks.holds.remove(partition, owner), self.earmarks.by_owner.get_mut(&owner))
        else {
            unreachable!("only a hold is moved")
        };
        let before = std::mem::replace(&mut earmark.asks, layout.iter().map(|&(ask, _)| ask).collect());
        let load = |state: &State, ask: AskId, place: &Placement| {
            (place.node, state.asks[ask].demand.serial(), place.devices.clone())
        };
        let (mut gained, mut left) = (BTreeMap::<_, i64>::new(), BTreeSet::new());
        for ask in before {
            if let Some(place) = &self.state.asks[ask].placement {
                *gained.entry(load(&self.state, ask, place)).or_default() -= 1;
            }
            left.insert((ask, self.remove_from_node(ask)));
        }
        let mut entered = Vec::new();
        for (ask, place) in layout {
            if !left.remove(&(ask, place.node)) {
                entered.push((ask, place.node));
            }
            *gained.entry(load(&self.state, ask, &place)).or_default() += 1;
            self.state.add_to_node(ask, place);
        }
        left.into_iter().for_each(|(ask, node)| self.report_ask(EventKind::NodeUnreserved, ask, Some(node), None));
        entered.into_iter().for_each(|(ask, node)| self.report_ask(EventKind::NodeReserved, ask, Some(node), None));

        let kind = if quota_start == self.state.now { HoldKind::Head } else { old.kind };
        old.nodes().for_each(|node| self.earmarks.backfill.held_node_changed(node));
        self.track_hold(owner, kind, (horizon, quota_start));
        gained.retain(|_, count| *count != 0);
        for (&(node, ..), &count) in &gained {
            self.notify(ClusterEvent::Node(node, if count > 0 { NodeChange::Fuller } else { NodeChange::Emptier }));
        }
        if !gained.is_empty() || kind != old.kind {
            self.notify(ClusterEvent::HoldsAllowed);
            self.notify(ClusterEvent::CycleProgressed);
        }
        // The room that the hold has itself given up is no reason to move it again.
        self.earmarks.holds.stale.remove(&owner);
        if let Some(hold) = self.earmarks.holds.get_mut(owner) {
            (hold.wait, hold.delayed_from) = (old.wait, old.delayed_from);
            (hold.lacked, hold.openings) = (old.lacked, old.openings);
        }
        self.shorten_timeout(owner);
    }
}
