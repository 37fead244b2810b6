//! Holding room for an old large ask or gang, so that smaller work cannot overtake it for ever.

use super::Engine;
use super::cycle::AttemptResult;
use super::earmarks::EarmarkOwner;
use crate::arena::{AskId, PartitionId};
use crate::ask::{Demand, LedgerState};
use crate::backlog::{Block, RequeueEvent};
use crate::config::Reservations;
use crate::host::{Answer, Host};
use crate::placer::{Group, HoldFinder, Layout, Placer};
use crate::resources::Totals;
use crate::state::State;
use crate::time::Time;

/// An ask that takes less than this of every resource of an average node is not overtaken for long.
const LARGE_FROM: f64 = 0.25;
/// A hold that has come to nothing moves on after this long, and after twice as long each further time.
const FIRST_HOLD_LASTS: i64 = 600;
const MOST_DOUBLINGS: u32 = 20;

fn is_large(state: &State, partition: PartitionId, demand: &Demand) -> bool {
    let of_the_cluster = Totals::from(&demand.needs).dominant_share(&state.partitions[partition].capacity);
    of_the_cluster * state.nodes.count(partition) as f64 >= LARGE_FROM
}

impl Engine {
    pub(super) fn is_due_a_hold(&self, group: &Group) -> bool {
        self.state.switches.reservations == Reservations::Hold
            && self.earmark_of(group.lead()).is_none()
            && group.asks().any(|ask| self.may_reserve(ask))
    }

    fn is_too_small_for_a_hold(&self, group: &Group) -> bool {
        let (state, lead) = (&self.state, group.lead());
        group.needed.total <= 1 && !is_large(state, state.partition_of(lead), &state.asks[lead].demand)
    }

    /// Nodes have come, gone or changed in size.
    pub(super) fn requeue_hold_candidates(&mut self) {
        for (partition, _) in self.state.partitions.iter() {
            for backlog in &mut self.backlogs {
                backlog
                    .open(&self.state, RequeueEvent::Smaller(partition), 0, |it| is_large(&self.state, partition, it));
            }
        }
    }

    /// How many nodes of the ask's partition may have room held on them.
    pub(super) fn holdable_nodes(&self, ask: AskId) -> usize {
        let share = self.state.nodes.count(self.state.partition_of(ask)) as f64 * self.state.switches.hold_share;
        // A tenth of 30 is a little over 3 in floating point.
        (share * (1.0 - 1e-12)).ceil() as usize
    }

    pub(super) fn try_holding(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
        mut block: Block,
    ) -> Answer<AttemptResult> {
        let (lead, partition) = (group.lead(), self.state.partition_of(group.lead()));
        if self.is_too_small_for_a_hold(group) {
            block.watches.push(RequeueEvent::Smaller(partition));
            return Ok(AttemptResult::Blocked(block));
        }
        if self.holds_are_paused {
            block.watches.push(RequeueEvent::HoldEnded);
            return Ok(AttemptResult::Blocked(block));
        }
        let spare_nodes = self.holdable_nodes(lead).saturating_sub(self.earmarks.held_nodes(partition).len());
        let mut is_out_of_share = spare_nodes == 0;
        if !is_out_of_share {
            let (avoid, excluded_nodes) = (self.history(lead).map(|it| it.avoid.clone()), self.excluded_nodes(lead));
            let mut finder = HoldFinder::new(avoid.as_deref().unwrap_or_default(), spare_nodes);
            let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded_nodes);
            let layout = placer.lay_out(&mut self.state, group, &mut finder)?;
            let Placer { retry_on, met_quota, .. } = placer;
            if let Some(layout) = layout.filter(|layout| !self.was_refused_on_free_room(layout)) {
                return Ok(self.earmark(layout, LedgerState::Held));
            }
            block.watches.extend(met_quota.then_some(RequeueEvent::Freed));
            block.widen(lead, retry_on);
            is_out_of_share = finder.ran_out_of_share;
        }
        block.watches.extend(is_out_of_share.then_some(RequeueEvent::HoldEnded));
        block.watches.push(match group.members.len() {
            1 if !is_out_of_share => RequeueEvent::Capacity(partition, self.scarcest_for(lead, true)),
            _ => RequeueEvent::NodeOpened,
        });
        Ok(AttemptResult::Blocked(block))
    }

    fn was_refused_on_free_room(&self, layout: &Layout) -> bool {
        matches!(&layout[..], [(ask, place)] if self.state.nodes[place.node].ledger.fits(&self.state.asks[*ask].demand))
    }

    /// How long past its expected start the ask's hold lasts.
    pub(super) fn hold_timeout(&self, ask: AskId) -> Time {
        let doublings = self.history(ask).map_or(0, |history| history.expired_holds).min(MOST_DOUBLINGS);
        Time::seconds(FIRST_HOLD_LASTS << doublings)
    }

    /// Once all else is done: holds that have had their time end, all that waited behind them has a turn, and only then
    /// are new ones made. Returns whether there is more to try.
    pub(super) fn rotate_holds(&mut self) -> bool {
        let ending: Vec<_> = self.earmarks.overdue.iter().copied().filter(|&it| self.is_worth_ending(it)).collect();
        let were_paused = std::mem::replace(&mut self.holds_are_paused, !ending.is_empty());
        ending.into_iter().for_each(|owner| self.expire_hold(owner));
        if were_paused {
            self.wake(RequeueEvent::HoldEnded);
        }
        were_paused || self.holds_are_paused
    }

    /// Whether other work waits, or a new hold might find better nodes.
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
            let history = self.history_mut(ask);
            (history.expired_holds, history.avoid) = (history.expired_holds + 1, nodes.clone());
        }
        self.drop_earmark(asks[0]);
    }
}
