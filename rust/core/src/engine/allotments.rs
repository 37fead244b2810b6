//! Keeping each queue's share and bound up to date, and waking the asks that a wider bound lets in.

use super::{ClusterEvent, Engine};
use crate::prelude::*;
use crate::state::Quota;

impl Engine {
    /// Called before anything reads a headroom or a share, and never inside a trial.
    #[inline]
    pub(crate) fn refresh_allotments(&mut self) {
        if self.state.switches.has_allotments() && self.state.allotments_are_stale() {
            self.allot();
        }
    }

    pub(crate) fn allot(&mut self) {
        let mut has_new_bounds = false;
        for partition in self.state.partitions.ids() {
            for (id, new) in self.state.allotments(partition) {
                let old = std::mem::replace(&mut self.state.queues[id].allotment, new);
                if old.share != self.state.queues[id].allotment.share {
                    self.state.queues.update_path(id, |_| ());
                }
                if old.bound != self.state.queues[id].allotment.bound {
                    has_new_bounds = true;
                    self.notify(ClusterEvent::BoundChanged(Quota::Queue(id), &old.bound));
                }
            }
        }
        if has_new_bounds {
            self.drop_holds_over_bounds();
        }
    }

    /// A hold for more than its queue may use would keep the whole queue waiting for a job that cannot start.
    fn drop_holds_over_bounds(&mut self) {
        let state = &self.state;
        let is_over = |asks: &&[AskId]| {
            let mut total = Totals::default();
            asks.iter().for_each(|&ask| total.add(state.asks[ask].charge(), 1));
            state.is_over_a_bound(state.asks[asks[0]].owner(), &total)
        };
        let held = self.earmarks.all().filter(|asks| state.asks[asks[0]].is(LedgerState::Held));
        let leads: Vec<_> = held.filter(is_over).map(|asks| asks[0]).collect();
        leads.into_iter().for_each(|ask| self.drop_earmark(ask));
    }
}
