//! Starts that wait for room to be vacated. Each is a pipelined earmark, which starts on the plan's nodes or not at all.

use std::collections::BTreeMap;

use super::Target;
use super::start::OnTarget;
use crate::engine::earmarks::GroupFailure;
use crate::engine::{EarmarkOwner, Engine};
use crate::placer::{Layout, Placer};
use crate::prelude::*;
use crate::transaction::Transaction;

impl super::Planning {
    #[inline]
    pub fn earmark_dropped(&mut self, owner: EarmarkOwner) {
        self.promises.remove(&owner);
    }
}

impl Engine {
    pub(super) fn is_promised(&self, ask: AskId) -> bool {
        let promises = &self.planning.promises;
        let owners = [EarmarkOwner::Ask(ask), EarmarkOwner::Gang(self.state.asks[ask].owner())];
        !promises.is_empty() && owners.iter().any(|owner| promises.contains_key(owner))
    }

    /// Earmark these places: together for a gang that is short of its minimum, and otherwise one by one.
    pub(super) fn promise(&mut self, places: impl Iterator<Item = (AskId, Placement)>) {
        let mut layouts = BTreeMap::<EarmarkOwner, (usize, Layout)>::new();
        for (order, (ask, place)) in places.enumerate() {
            let app = self.state.asks[ask].owner();
            let owner = if self.awaits_gang(ask) { EarmarkOwner::Gang(app) } else { EarmarkOwner::Ask(ask) };
            layouts.entry(owner).or_insert((order, Layout::new())).1.push((ask, place));
        }
        let mut layouts: Vec<_> = layouts.into_iter().collect();
        layouts.sort_unstable_by_key(|&(_, (order, _))| order);
        for (owner, (_, layout)) in layouts {
            let serial = self.next_serial();
            self.planning.promises.insert(owner, serial);
            self.earmark(layout, LedgerState::Pipelined);
        }
    }

    /// Start the promised jobs whose room is free, in the order of the promises. Returns whether any promise has ended.
    pub(super) fn keep_promises(&mut self, host: &mut dyn Host, plans_have_run: bool) -> Answer<bool> {
        let count = self.planning.promises.len();
        if count == 0 || self.planning.promises_are_checked {
            return Ok(false);
        }
        self.sign_all(host)?;
        let mut promises: Vec<_> = self.planning.promises.iter().map(|(&owner, &serial)| (serial, owner)).collect();
        promises.sort_unstable();
        for (_, owner) in promises {
            if self.planning.promises.contains_key(&owner) {
                let asks = self.earmarks.asks_of(owner).to_vec();
                self.backing_off_on_fault(asks[0], |engine| engine.keep_promise(host, &asks, plans_have_run))?;
            }
        }
        self.planning.promises_are_checked = true;
        Ok(self.planning.promises.len() < count)
    }

    fn keep_promise(&mut self, host: &mut dyn Host, asks: &[AskId], plans_have_run: bool) -> Answer<()> {
        let group = self.group_of_all(host, asks)?;
        let (mut placer, mut trial) =
            (Placer::for_allocation(&mut self.ranker, host), Transaction::new(&mut self.state));
        placer.hints = asks.iter().map(|&ask| (ask, trial.remove_from_node(ask))).collect();
        let target = Target::Exactly(placer.hints.iter().map(|(&ask, place)| (ask, place.node)).collect());
        let layout = placer.lay_out(&mut trial, &group, &mut OnTarget(&target))?;
        drop(trial);
        let Placer { refusals, retry_on, blocked_by_quota, .. } = placer;
        let refused_on = refusals.iter().map(|&(_, node, _)| node).collect();
        let needs_backoff = plans_have_run || !refusals.is_empty();
        self.log_refusals(refusals);
        if let Some(layout) = layout {
            self.drop_earmark(asks[0]);
            layout.into_iter().for_each(|(ask, placement)| drop(self.allocate(ask, placement)));
        } else if !self.earmark_can_be_met(
            host,
            asks,
            &GroupFailure { retry_on, quota: blocked_by_quota, refused_on },
        )? {
            self.drop_earmark(asks[0]);
            // The backoff calls the plan again, and keeps it from making the same promise over and over at one instant.
            asks.iter().filter(|_| needs_backoff).for_each(|&ask| self.back_off(ask));
        }
        Ok(())
    }
}
