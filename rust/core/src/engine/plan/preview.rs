//! A plan that is always undone, with which a query can try actions. It needs no plugin with the hook.

use super::Planning;
use crate::engine::Engine;
use crate::prelude::*;

impl Engine {
    /// Open a draft, and return the jobs of these asks. `end_preview` must follow.
    pub fn begin_preview(&mut self, host: &mut dyn Host, asks: &[AskId]) -> Vec<Option<JobId>> {
        self.absorb_invalidations(host);
        self.refresh_allotments();
        self.requeue_changed_gangs();
        if !self.planning.is_on() {
            self.planning.planners.push(self.previewer());
            self.state.by_arrival(&self.state.asks.ids()).into_iter().for_each(|ask| self.job_changed(ask));
        }
        self.open_draft(self.previewer());
        asks.iter().map(|&ask| self.planning.jobs.of(ask)).collect()
    }

    pub fn end_preview(&mut self, host: &mut dyn Host) -> Answer<()> {
        self.planning.draft.faulted.clear();
        let closed = self.close_draft(host, false);
        if self.planning.planners == [self.previewer()] {
            self.planning = Planning { draft: std::mem::take(&mut self.planning.draft), ..Planning::default() };
        }
        closed
    }

    /// An id that no plugin has.
    fn previewer(&self) -> PluginId {
        PluginId::new(self.state.pipeline.plugins.len())
    }
}
