//! Holding room for an old large ask or gang, so that smaller work cannot overtake it for ever.

use crate::backlog::{Block, RequeueEvent};
use crate::config::Reservations;
use crate::engine::{AttemptResult, ClusterEvent, EarmarkOwner, Engine};
use crate::placer::{Group, HoldFinder, Layout, Placer};
use crate::prelude::*;

/// An ask gets a hold only if it needs this fraction of some resource of an average node. Smaller ones fit soon.
const LARGE_FROM: f64 = 0.25;
/// A hold expires this many seconds after its expected start, and each further hold lasts twice as long.
const FIRST_HOLD_LASTS: i64 = 600;
const MOST_DOUBLINGS: u32 = 20;

pub(crate) fn is_large(state: &State, partition: PartitionId, demand: &Demand) -> bool {
    let of_the_cluster = Totals::from(&demand.needs).dominant_share(&state.partitions[partition].capacity);
    of_the_cluster * state.nodes.count(partition) as f64 >= LARGE_FROM
}

impl Engine {
    pub(crate) fn is_due_a_hold(&self, group: &Group) -> bool {
        self.state.switches.reservations == Reservations::Hold
            && self.earmark_of(group.lead()).is_none()
            && group.asks().any(|ask| self.may_keep_room(ask))
    }

    fn is_too_small_for_a_hold(&self, group: &Group) -> bool {
        let (state, lead) = (&self.state, group.lead());
        group.needed.total <= 1 && !is_large(state, state.partition_of(lead), &state.asks[lead].demand)
    }

    /// How many nodes of the ask's partition may have room held on them.
    pub(crate) fn holdable_nodes(&self, ask: AskId) -> usize {
        let share = self.state.nodes.count(self.state.partition_of(ask)) as f64 * self.state.switches.hold_share;
        // In floating point a tenth of 30 is a little over 3, which must not round up to 4.
        (share * (1.0 - 1e-12)).ceil() as usize
    }

    fn nodes_left_to_hold(&self, ask: AskId) -> usize {
        self.holdable_nodes(ask).saturating_sub(self.earmarks.held_nodes(self.state.partition_of(ask)).len())
    }

    pub(crate) fn may_start_a_hold(&self, ask: AskId) -> bool {
        !self.earmarks.holds_are_paused && self.nodes_left_to_hold(ask) > 0
    }

    pub(crate) fn try_holding(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        mut block: Block,
    ) -> Answer<AttemptResult> {
        let (lead, partition) = (group.lead(), self.state.partition_of(group.lead()));
        if self.is_too_small_for_a_hold(group) {
            block.events.push(RequeueEvent::Smaller(partition));
            return Ok(AttemptResult::Blocked(block));
        }
        if self.earmarks.holds_are_paused {
            block.events.push(RequeueEvent::HoldEnded);
            return Ok(AttemptResult::Blocked(block));
        }
        let spare_nodes = self.nodes_left_to_hold(lead);
        let mut is_out_of_share = spare_nodes == 0;
        if !is_out_of_share {
            let (last_held_nodes, excluded) =
                (self.retry_state(lead).map(|it| it.last_held_nodes.clone()), self.excluded_nodes(lead));
            let mut finder = HoldFinder::new(last_held_nodes.as_deref().unwrap_or_default(), spare_nodes);
            let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded);
            let layout = placer.lay_out(&mut self.state, group, &mut finder)?;
            let Placer { retry_on, blocked_by_quota, .. } = placer;
            if let Some(layout) = layout.filter(|layout| !self.was_refused_on_free_room(layout)) {
                return Ok(self.earmark(layout, LedgerState::Held));
            }
            block.events.extend(blocked_by_quota.then_some(RequeueEvent::Freed));
            block.also_retry_on(lead, retry_on);
            is_out_of_share = finder.ran_out_of_share;
        }
        block.events.extend(is_out_of_share.then_some(RequeueEvent::HoldEnded));
        block.events.push(match group.members.len() {
            1 if !is_out_of_share => RequeueEvent::Capacity(partition, self.scarcest_for(lead, true)),
            _ => RequeueEvent::NodeOpened,
        });
        Ok(AttemptResult::Blocked(block))
    }

    fn was_refused_on_free_room(&self, layout: &Layout) -> bool {
        matches!(&layout[..], [(ask, place)] if self.state.nodes[place.node].ledger.fits(&self.state.asks[*ask].demand))
    }

    /// How long past its expected start the ask's hold lasts.
    pub(crate) fn hold_timeout(&self, ask: AskId) -> Time {
        let doublings = self.retry_state(ask).map_or(0, |retry| retry.expired_holds).min(MOST_DOUBLINGS);
        Time::seconds(FIRST_HOLD_LASTS << doublings)
    }

    /// Called when the cycle has nothing else to do. Overdue holds end, the asks that waited behind them are tried, and
    /// only then are new holds made. Returns whether there is more to try.
    pub(crate) fn rotate_holds(&mut self) -> bool {
        let ending: Vec<_> = self.earmarks.overdue.iter().copied().filter(|&it| self.is_worth_ending(it)).collect();
        let were_paused = std::mem::replace(&mut self.earmarks.holds_are_paused, !ending.is_empty());
        ending.into_iter().for_each(|owner| self.expire_hold(owner));
        if were_paused {
            self.notify(ClusterEvent::HoldsAllowed);
        }
        were_paused || self.earmarks.holds_are_paused
    }

    /// Ending a hold helps only if other work is pending, or a new hold might find better nodes.
    fn is_worth_ending(&self, owner: EarmarkOwner) -> bool {
        let (state, lead) = (&self.state, self.earmarks.asks_of(owner)[0]);
        let own = |resource| match owner {
            EarmarkOwner::Ask(ask) => state.asks[ask].charge().or_zero(resource).into(),
            EarmarkOwner::Gang(app) => state.apps[app].pending.total.get(resource),
        };
        let all = &state.queues[state.partitions[state.partition_of(lead)].root].pending;
        self.earmarks.room_has_opened_since(owner) || all.iter().any(|(resource, amount)| amount > own(resource))
    }

    fn expire_hold(&mut self, owner: EarmarkOwner) {
        let asks = self.earmarks.asks_of(owner).to_vec();
        let nodes = self.nodes_of(&asks);
        for ask in self.pending_gang_members(asks[0]) {
            let retry = self.retry_state_mut(ask);
            (retry.expired_holds, retry.last_held_nodes) = (retry.expired_holds + 1, nodes.clone());
        }
        self.drop_earmark(asks[0]);
    }
}
