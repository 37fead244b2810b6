//! Who gets a hold, of which kind, and whose holds give way to it.

use super::layout::Request;
use super::{Hold, HoldKind};
use crate::backlog::{Block, RequeueEvent};
use crate::config::Reservations;
use crate::engine::{AttemptResult, EarmarkOwner, Engine};
use crate::placer::Group;
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::state::Quota;

/// An ask gets a hold only if it needs this fraction of some resource of an average node. Smaller ones fit soon.
const LARGE_FROM: f64 = 0.25;
/// An ask that waits only for a quota is also large if it needs one part in this many of that quota.
const PARTS_OF_A_QUOTA: i128 = 10;
const SHARE_WHILE_HEADS_KEEP_UP: f64 = 0.01;

pub(crate) fn is_large(state: &State, partition: PartitionId, demand: &Demand) -> bool {
    let of_the_cluster = Totals::from(&demand.needs).dominant_share(&state.partitions[partition].capacity);
    of_the_cluster * state.nodes.count(partition) as f64 >= LARGE_FROM
}

fn is_large_for(state: &State, quota: Quota, total: &Totals) -> bool {
    total.iter().any(|(it, amount)| state.allowed(quota, it).is_some_and(|max| amount * PARTS_OF_A_QUOTA >= max))
}

/// Why a group may have a hold.
struct Need {
    /// Whether it is large for the nodes. Otherwise it is large only for the quota that is `short`.
    is_large: bool,
    /// What it adds up to at least, if it has a quota.
    total: Totals,
    /// A quota that lacks headroom for it.
    short: Option<Quota>,
}

impl Engine {
    /// Whether the group is old enough for a hold, and has none or only an extra one.
    pub(crate) fn is_due_a_hold(&self, group: &Group) -> bool {
        let is_extra = |owner| self.earmarks.holds.get(owner).is_some_and(|hold| hold.kind == HoldKind::Extra);
        self.state.switches.reservations == Reservations::Hold
            && self.state.switches.hold_share > 0.0
            && self.owner(group.lead()).is_none_or(is_extra)
            && group.asks().any(|ask| self.may_keep_room(ask))
    }

    /// Whether a large ask without a hold might get one now.
    pub(crate) fn may_start_a_hold(&self, ask: AskId) -> bool {
        let (holds, partition) = (&self.earmarks.holds, self.state.partition_of(ask));
        !holds.expiry.is_paused()
            && self.state.switches.hold_share > 0.0
            && (holds.heads(partition).next().is_none() || self.nodes_left_to_hold(partition) > 0)
    }

    /// How many nodes extra holds may still take. Holds leave room idle, so there are few until a head waits long.
    fn nodes_left_to_hold(&self, partition: PartitionId) -> usize {
        let (holds, switches) = (&self.earmarks.holds, &self.state.switches);
        let keep_up = holds.heads(partition).all(|head| holds.by_owner[&head].wait < switches.extra_holds_after);
        let share = if keep_up { switches.hold_share.min(SHARE_WHILE_HEADS_KEEP_UP) } else { switches.hold_share };
        let share = self.state.nodes.count(partition) as f64 * share;
        // In floating point a tenth of 30 is a little over 3, which must not round up to 4.
        ((share * (1.0 - 1e-12)).ceil() as usize).saturating_sub(holds.nodes_held(partition))
    }

    pub(crate) fn try_holding(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        mut block: Block,
    ) -> Answer<AttemptResult> {
        let Some(request) = self.hold_to_ask_for(host, group, &mut block)? else {
            return Ok(AttemptResult::Blocked(block));
        };
        let (lead, partition) = (group.lead(), self.state.partition_of(group.lead()));
        let failure = match self.lay_out_hold(host, group, &request)? {
            Ok(found) => return Ok(self.make_hold(group, &request, found)),
            Err(failure) => failure,
        };
        block.also_retry_on(lead, failure.retry_on);
        // Work that starts may take the room that the group would fit, and then it can ask for another kind of hold.
        block.events.extend(matches!(request.kind, HoldKind::Quota(_)).then_some(RequeueEvent::AnyNode));
        // An extra hold is always asked for again, since a head may take the nodes that were refused to it.
        let waits_for_a_hold = failure.met_other_holds || request.kind == HoldKind::Extra;
        block.events.extend(waits_for_a_hold.then_some(RequeueEvent::HoldEnded));
        block.events.push(match group.members.len() {
            1 if !failure.met_other_holds => RequeueEvent::Capacity(partition, self.scarcest_for(lead, true)),
            _ => RequeueEvent::NodeOpened,
        });
        Ok(AttemptResult::Blocked(block))
    }

    /// The hold that the group may have. If there is none, `block` gains the events that could change that.
    fn hold_to_ask_for(&mut self, host: &mut dyn Host, group: &Group, block: &mut Block) -> Answer<Option<Request>> {
        let Some(need) = self.need_for_a_hold(group, block) else { return Ok(None) };
        let Some(in_the_way) = self.holds_in_the_way(group.lead(), &need, block) else { return Ok(None) };
        let (kind, max_nodes) = match need.short {
            Some(quota) if self.fits_but_for_quotas(host, group, block)? => (HoldKind::Quota(quota), usize::MAX),
            _ if !need.is_large => return Ok(None),
            _ if !self.is_behind_a_head(host, group)? => (HoldKind::Head, usize::MAX),
            _ => match self.nodes_for_an_extra_hold(group) {
                Some(nodes) => (HoldKind::Extra, nodes),
                None => {
                    block.events.extend([RequeueEvent::HoldEnded, RequeueEvent::NodeOpened]);
                    return Ok(None);
                }
            },
        };
        Ok(Some(Request { kind, max_nodes, in_the_way }))
    }

    /// `None` if the group is too small for a hold, could never start, or has to wait its turn.
    fn need_for_a_hold(&self, group: &Group, block: &mut Block) -> Option<Need> {
        let (state, lead) = (&self.state, group.lead());
        let (app, partition) = (state.asks[lead].owner(), state.partition_of(lead));
        let expects_more = self.has_late_members(lead);
        // Room for late members builds up only for one waiting gang at a time, or each could keep another from starting.
        if expects_more && state.apps[app].allocated.is_empty() && state.keeps_for_a_waiting_gang(partition) {
            block.events.push(RequeueEvent::HoldEnded);
            return None;
        }
        let is_large = expects_more || group.needed.total > 1 || is_large(state, partition, &state.asks[lead].demand);
        block.events.extend((!is_large).then_some(RequeueEvent::Smaller(partition)));

        let total = if state.is_capped(app) { group.least_total(state) } else { Totals::default() };
        let short = state.short_quota(app, &total).filter(|_| self.owner(lead).is_none());
        // A change of bound can make the group large for its queue, or small enough.
        block.events.extend((short.is_some() && state.switches.has_allotments()).then_some(RequeueEvent::HoldEnded));
        if state.over_maximum(app, &total).is_some() || state.is_over_a_bound(app, &total) {
            block.events.extend(state.switches.cluster_quota.then_some(RequeueEvent::NodeOpened));
            return None;
        }
        if !(is_large || short.is_some_and(|quota| is_large_for(state, quota, &total))) {
            return None;
        }
        if self.earmarks.was_abandoned(self.owner_to_be(lead)) {
            block.also_retry_on(lead, RetryOn::Anything);
            return None;
        }
        Some(Need { is_large, total, short })
    }

    fn has_late_members(&self, ask: AskId) -> bool {
        self.state.app_of(ask).gang.as_ref().is_some_and(|gang| gang.expects_more)
    }

    /// The holds that would end to give the ask their quota. `None` if it must wait for some hold to end by itself.
    fn holds_in_the_way(&self, ask: AskId, need: &Need, block: &mut Block) -> Option<Vec<EarmarkOwner>> {
        let in_the_way = match need.short {
            _ if self.earmarks.holds.expiry.is_paused() => None,
            Some(_) => self.holds_that_yield_quota(ask, &need.total),
            None => Some(Vec::new()),
        };
        if in_the_way.is_none() {
            // Once a quota has headroom again, the earmarks in it are no longer in the way.
            for quota in self.state.quotas(self.state.asks[ask].owner()) {
                let lacking = self.state.lacking(quota, &need.total);
                block.events.extend(lacking.iter().next().map(|(resource, _)| RequeueEvent::Headroom(quota, resource)));
            }
            block.events.push(RequeueEvent::HoldEnded);
        }
        in_the_way
    }

    /// How many nodes an extra hold for the group may take, unless it may have none or those would be too few.
    fn nodes_for_an_extra_hold(&self, group: &Group) -> Option<usize> {
        let lead = group.lead();
        let may_have_one = self.owner(lead).is_none() && !self.has_late_members(lead);
        let nodes = may_have_one.then(|| self.nodes_left_to_hold(self.state.partition_of(lead)))?;
        (!needs_more_nodes_than(&self.state, group, nodes)).then_some(nodes)
    }

    /// The earmarks in the quotas that are short of `total`, if all are extra holds of jobs younger than the ask.
    ///
    /// Two earmarks that a quota cannot serve together would each keep the other from starting.
    fn holds_that_yield_quota(&self, ask: AskId, total: &Totals) -> Option<Vec<EarmarkOwner>> {
        let (state, ask) = (&self.state, &self.state.asks[ask]);
        let is_contested =
            |&quota: &Quota| !state.earmarked_in(quota).is_zero() && !state.lacking(quota, total).is_zero();
        let contested: Vec<_> = state.quotas(ask.owner()).filter(is_contested).collect();
        if contested.is_empty() || contested.iter().any(|quota| self.earmarks.holds.by_quota.contains_key(quota)) {
            return contested.is_empty().then(Vec::new);
        }
        let is_in_the_way = |lead: AskId| state.quotas(state.asks[lead].owner()).any(|it| contested.contains(&it));
        let yields = |hold: &Hold| hold.kind == HoldKind::Extra && hold.created > ask.created;
        let in_the_way = self.earmarks.by_owner.iter().filter(|(_, earmark)| is_in_the_way(earmark.asks[0]));
        in_the_way.map(|(&owner, _)| self.earmarks.holds.get(owner).is_some_and(yields).then_some(owner)).collect()
    }

    /// Whether there is a head that the group has to wait for.
    ///
    /// A gang does not wait for a head that it outranks, nor for one whose nodes it could never use.
    fn is_behind_a_head(&mut self, host: &mut dyn Host, group: &Group) -> Answer<bool> {
        let (state, holds, lead) = (&self.state, &self.earmarks.holds, &group.members[0]);
        let mut heads = holds.heads(state.partition_of(lead.ask)).peekable();
        if heads.peek().is_none() || !self.awaits_gang(lead.ask) {
            return Ok(heads.peek().is_some());
        }
        let member = group.commonest_size(state).map_or(lead, |(member, _)| member);
        let attempt = Attempt::new(state, host, member.ask, member.signature.clone())?;
        for head in heads.filter(|&head| !self.outranks_hold(lead.ask, head)) {
            for node in holds.by_owner[&head].nodes() {
                if state.nodes[node].ledger.fits_when_empty(&member.signature.demand)
                    && !attempt.is_refused_for_good(state, host, node)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn outranks_hold(&self, ask: AskId, owner: EarmarkOwner) -> bool {
        let (state, holder) = (&self.state, self.earmarks.lead_of(owner));
        // Compare with the holder's highest priority, so that two gangs of mixed priorities cannot outrank each other.
        let of_gang = state.app_of(holder).priorities.highest().filter(|_| self.awaits_gang(holder));
        state.leaf_of(ask) == state.leaf_of(holder)
            && state.asks[ask].options.priority > of_gang.unwrap_or(state.asks[holder].options.priority)
    }

    /// Besides extra holds, a gang's head displaces the heads that it outranks, and the holds for others' quotas.
    pub(super) fn holds_that_yield_to_a_gang(&self, member: AskId) -> impl Iterator<Item = EarmarkOwner> {
        let (state, holds) = (&self.state, &self.earmarks.holds);
        let (app, partition) = (state.asks[member].owner(), state.partition_of(member));
        let for_quotas = holds.by_quota.iter().filter(move |&(&quota, &owner)| {
            !state.is_charged_to(app, quota) && state.partition_of(self.earmarks.lead_of(owner)) == partition
        });
        let heads = holds.heads(partition).filter(move |&head| self.outranks_hold(member, head));
        heads.chain(for_quotas.map(|(_, &owner)| owner))
    }
}

/// Whether even this many of the largest nodes could not take the group.
fn needs_more_nodes_than(state: &State, group: &Group, nodes: usize) -> bool {
    nodes == 0
        || group.members.len() > 1
            && group.commonest_size(state).is_some_and(|(member, count)| {
                let on_a_node = member.signature.demand.times_within(|resource| state.nodes.capacity().peak(resource));
                on_a_node.saturating_mul(nodes as i64) < count
            })
}
