//! Ending a hold that comes to nothing, such as one that waits for a service to end, so that others get their turn.

use super::HoldKind;
use crate::engine::{AskRef, ClusterEvent, EarmarkOwner, Engine, Timer};
use crate::prelude::*;

/// A hold is overdue this many seconds after its expected start, and each further hold lasts twice as long.
const FIRST_HOLD_LASTS: i64 = 600;
const MOST_DOUBLINGS: u32 = 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Expiry {
    overdue: Vec<EarmarkOwner>,
    /// No new hold is made until the asks that waited behind an expired one have had their turn.
    is_paused: bool,
    /// The asks of each head that has expired, and how many more heads go before it.
    sitting_out: Vec<(Vec<AskRef>, u32)>,
}

impl Expiry {
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }
}

impl Engine {
    pub(super) fn start_timeout(&mut self, owner: EarmarkOwner) {
        let lacked = self.lack_of(owner);
        if let Some(hold) = self.earmarks.holds.get_mut(owner) {
            hold.lacked = lacked;
        }
        self.timers.set(Timer::Hold(owner), self.overdue_at(owner));
    }

    /// A hold that has moved may be expected sooner.
    pub(super) fn shorten_timeout(&mut self, owner: EarmarkOwner) {
        if self.timers.due(Timer::Hold(owner)).is_some_and(|due| self.overdue_at(owner) < due) {
            self.start_timeout(owner);
        }
    }

    pub(in crate::engine::earmarks) fn clear_timeout(&mut self, owner: EarmarkOwner) {
        self.timers.clear(Timer::Hold(owner));
        self.earmarks.holds.expiry.overdue.retain(|&other| other != owner);
    }

    fn overdue_at(&self, owner: EarmarkOwner) -> Time {
        let expired = self.retry_state(self.earmarks.lead_of(owner)).map_or(0, |retry| retry.expired_holds);
        let start = self.earmarks.holds.by_owner[&owner].start;
        let from = if start > self.state.now + Time::TICK { start } else { self.state.now };
        from + Time::seconds(FIRST_HOLD_LASTS << expired.min(MOST_DOUBLINGS))
    }

    /// A hold that is still expected to start, or that has gained room since its timeout began, gets another.
    pub(crate) fn hold_timed_out(&mut self, owner: EarmarkOwner) {
        let hold = &self.earmarks.holds.by_owner[&owner];
        if hold.start > self.state.now + Time::TICK || self.lack_of(owner) < hold.lacked {
            self.start_timeout(owner);
        } else {
            self.earmarks.holds.expiry.overdue.push(owner);
        }
    }

    /// What the hold lacks on its nodes and in its quotas, as a share of the cluster.
    fn lack_of(&self, owner: EarmarkOwner) -> f64 {
        let (state, lead) = (&self.state, self.earmarks.lead_of(owner));
        let (mut lack, mut held) = (Totals::default(), Totals::default());
        for ledger in self.earmarks.holds.by_owner[&owner].nodes().map(|node| &state.nodes[node].ledger) {
            for (resource, amount) in ledger.held.iter() {
                lack.add_one(resource, (amount - ledger.unused(resource)).max(0));
                held.add_one(resource, amount);
            }
        }
        for (quota, (resource, _)) in
            state.quotas(state.asks[lead].owner()).flat_map(|it| held.iter().map(move |of| (it, of)))
        {
            lack.add_one(resource, state.headroom(quota, resource).map_or(0, |left| (-left).max(0)));
        }
        lack.dominant_share(&state.partitions[state.partition_of(lead)].capacity)
    }

    /// Called when the cycle has nothing else to do. Overdue holds end, the asks that waited behind them are tried, and
    /// only then are new holds made. Returns whether there is more to try.
    pub(crate) fn rotate_holds(&mut self) -> bool {
        let overdue = self.earmarks.holds.expiry.overdue.iter().copied();
        let ending: Vec<_> = overdue.filter(|&it| self.is_worth_ending(it)).collect();
        let is_paused = !ending.is_empty();
        let was_paused = std::mem::replace(&mut self.earmarks.holds.expiry.is_paused, is_paused);
        ending.into_iter().for_each(|owner| self.expire_hold(owner));
        if was_paused {
            self.notify(ClusterEvent::HoldsAllowed);
        }
        was_paused || is_paused || self.end_sitting_out(|engine, ask, _| !engine.has_a_head(ask))
    }

    fn has_a_head(&self, ask: AskId) -> bool {
        self.earmarks.holds.heads(self.state.partition_of(ask)).next().is_some()
    }

    /// Ending a hold helps only if other work is pending, or a new hold might find better nodes.
    fn is_worth_ending(&self, owner: EarmarkOwner) -> bool {
        let (state, lead, holds) = (&self.state, self.earmarks.lead_of(owner), &self.earmarks.holds);
        let own = |resource| match owner {
            EarmarkOwner::Ask(ask) => state.asks[ask].charge().or_zero(resource).into(),
            EarmarkOwner::Gang(app) => state.apps[app].pending.total.get(resource),
        };
        let all = &state.queues[state.partitions[state.partition_of(lead)].root].pending;
        holds.by_owner[&owner].openings != holds.openings || all.iter().any(|(resource, amount)| amount > own(resource))
    }

    /// A head that expires lets two other heads go first for each hold that it has had, so that it cannot starve them.
    fn expire_hold(&mut self, owner: EarmarkOwner) {
        let asks = self.earmarks.asks_of(owner).to_vec();
        let (nodes, members) = (self.nodes_of(&asks), self.pending_gang_members(asks[0]));
        let (was_head, mut turns) = (self.earmarks.holds.by_owner[&owner].kind == HoldKind::Head, 0);
        for &ask in &members {
            let retry = self.retry_state_mut(ask);
            turns = retry.expired_holds + 1;
            (retry.expired_holds, retry.last_held_nodes, retry.sits_out) = (turns, nodes.clone(), was_head);
        }
        if was_head {
            let members = members.into_iter().map(|ask| self.ask_ref(ask)).collect();
            self.earmarks.holds.expiry.sitting_out.push((members, 2 * turns));
        }
        self.drop_earmark(asks[0]);
    }

    /// Another job has become a head.
    pub(super) fn pass_turn(&mut self) {
        self.earmarks.holds.expiry.sitting_out.iter_mut().for_each(|(_, turns)| *turns -= 1);
        self.end_sitting_out(|_, _, turns| turns == 0);
    }

    /// Returns whether any ask may have a hold again.
    fn end_sitting_out(&mut self, is_over: impl Fn(&Self, AskId, u32) -> bool) -> bool {
        let mut has_ended = false;
        for (mut asks, turns) in std::mem::take(&mut self.earmarks.holds.expiry.sitting_out) {
            asks.retain(|&it| self.still_there(it) && self.state.asks[it.0].status == Status::Pending);
            if asks.first().is_some_and(|&(ask, _)| !is_over(self, ask, turns)) {
                self.earmarks.holds.expiry.sitting_out.push((asks, turns));
                continue;
            }
            for (ask, _) in asks {
                self.retry_state_mut(ask).sits_out = false;
                self.requeue(ask);
                has_ended = true;
            }
        }
        has_ended
    }
}
