//! The ways in which an ask ends. They all finish in `drop_ask`.

use crate::config::Preemption;
use crate::engine::api::Ended;
use crate::engine::cycle::MemberEnd;
use crate::engine::{ClusterEvent, Engine, NodeChange, Timer};
use crate::error::{Discrepancy, verify};
use crate::output::{EventKind, Outcome, Termination};
use crate::prelude::*;

impl Engine {
    /// End an allocation or withdraw a pending ask. Returns whether it was there.
    pub fn release(&mut self, key: &str, app: Option<&str>, termination: Termination) -> Result<bool, Error> {
        let Some(ask) = self.own_ask(key) else { return Ok(false) };
        let owner = &self.state.app_of(ask).spec.name;
        if let Some(app) = app.filter(|&app| *app != **owner) {
            return Err(Error::Invalid(format!("ask '{key}' belongs to application '{owner}', not '{app}'")));
        }
        match self.state.asks[ask].status {
            Status::Leaving { termination: asked, .. } if asked == termination && asked != Termination::StoppedByRm => {
                self.finish_release(ask)
            }
            _ => self.stop(ask, termination),
        }
        Ok(true)
    }

    /// Take an ask or allocation back as if it had never been made: nothing is reported, and a gang does not count it
    /// as a finished member. Returns whether it was there.
    pub fn withdraw(&mut self, key: &str) -> bool {
        self.own_ask(key).map(|ask| self.end_ask(ask, false)).is_some()
    }

    /// Confirm the release of one key, or all releases in the order issued. Returns how many.
    pub fn confirm(&mut self, key: Option<&str>) -> usize {
        let asks: Vec<_> = match key {
            Some(key) => self.own_ask(key).into_iter().map(|ask| self.ask_ref(ask)).collect(),
            None => self
                .unconfirmed
                .values()
                .filter(|&&ask| self.was_asked_to_leave(ask))
                .map(|&ask| self.ask_ref(ask))
                .collect(),
        };
        let mut confirmed = 0;
        for reference @ (ask, _) in asks {
            if self.still_there(reference) && matches!(self.state.asks[ask].status, Status::Leaving { .. }) {
                self.finish_release(ask);
                confirmed += 1;
            }
        }
        confirmed
    }

    /// Undo an allocation: its ask is pending again after a backoff. Returns whether there was one.
    pub fn refuse(&mut self, key: &str, reason: Name) -> bool {
        let running = self.own_ask(key).filter(|&ask| self.state.asks[ask].is_allocated());
        let Some((ask, node)) = running.and_then(|ask| Some((ask, self.state.asks[ask].node()?))) else { return false };
        self.old_member_left(ask);
        self.vacate_node(ask);
        self.add_pending(&[ask]);
        let app = self.state.asks[ask].owner();
        if self.state.apps[app].placeholders.is_empty() {
            self.timers.clear(Timer::Placeholders(app));
        }
        self.log_refusal(ask, node, reason);
        self.back_off(ask);
        self.settle_app(app, &Ended::PendingAsk);
        true
    }

    /// Mark running work as terminating, so that asks may be pipelined on its room. Returns whether it was running.
    pub fn terminate(&mut self, key: &str) -> bool {
        let running = self.own_ask(key).filter(|&ask| self.state.asks[ask].status == Status::Running);
        running.map(|ask| self.start_leaving(ask, Termination::StoppedByRm)).is_some()
    }

    fn was_asked_to_leave(&self, ask: AskId) -> bool {
        !matches!(self.state.asks[ask].status, Status::Leaving { termination: Termination::StoppedByRm, .. })
    }

    /// Ask the resource manager to end a running allocation, which keeps its room until that is confirmed.
    pub(crate) fn request_release(&mut self, ask: AskId, termination: Termination, reason: &Name) {
        self.start_leaving(ask, termination);
        self.decide(
            ask,
            Outcome::Release { termination, needs_confirm: true, reason: Some(reason.clone()), preemptor: None },
        );
    }

    /// Like `request_release`, for the victim of a preemption.
    pub(crate) fn evict(&mut self, victim: AskId, preemptor: AskId) {
        let (termination, key) = (Termination::Preempted, self.state.asks[preemptor].key.clone());
        let reason = Some(format!("preempted for {key}").into());
        self.start_leaving(victim, termination);
        self.decide(victim, Outcome::Release { termination, needs_confirm: true, reason, preemptor: Some(key) });
    }

    pub(crate) fn start_leaving(&mut self, ask: AskId, termination: Termination) {
        self.member_left(ask, termination == Termination::Preempted);
        self.set_placeholder_free(ask, false);
        self.set_ledger_state(ask, LedgerState::Releasing);
        self.count_member(ask, -1);
        let ticket = self.next_serial();
        self.state.asks[ask].status = Status::Leaving { termination, ticket, successor: None };
        self.unconfirmed.insert(ticket, ask);
        let options = &self.state.asks[ask].options;
        let may_time_out = !options.placeholder && self.state.switches.preemption != Preemption::Yunikorn;
        if let Some(timeout) = self.state.switches.release_timeout.filter(|_| may_time_out) {
            self.timers.set(Timer::Release(ask), self.state.now + options.grace() + timeout);
        }
        if termination == Termination::Preempted {
            self.state.count_preempted(ask, 1);
            for budget in self.state.asks[ask].options.disruption_budgets() {
                self.state
                    .disruption_budgets
                    .get_mut(budget)
                    .into_iter()
                    .for_each(|allowed| *allowed = (*allowed - 1).max(0));
            }
        }
    }

    /// Leaving work is overdue. It counts as allocated again, so the asks that waited for its room look elsewhere.
    pub(crate) fn stop_waiting_for(&mut self, ask: AskId) {
        let placement = self.state.remove_from_node(ask);
        let node = placement.node;
        self.state.add_to_node(ask, Placement { ledger_state: LedgerState::Allocated, ..placement });
        // An ask on another node may have waited for its quota, and only freed room wakes such an ask.
        self.notify(ClusterEvent::Node(node, NodeChange::Emptier));
    }

    /// The resource manager, or the loss of a node, has ended an ask.
    pub(crate) fn stop(&mut self, ask: AskId, termination: Termination) {
        self.report_stopped(ask, termination);
        self.end_ask(ask, termination == Termination::StoppedByRm);
    }

    pub(crate) fn report_stopped(&mut self, ask: AskId, termination: Termination) {
        // A timeout or preemption from the resource manager answers our own release, and YuniKorn does not echo it.
        let is_news = matches!(termination, Termination::StoppedByRm | Termination::PlaceholderReplaced);
        if is_news && self.state.asks[ask].is_allocated() {
            self.decide(ask, Outcome::Release { termination, needs_confirm: false, reason: None, preemptor: None });
        }
    }

    fn finish_release(&mut self, ask: AskId) {
        let Status::Leaving { termination, successor, .. } = self.state.asks[ask].status else { return };
        if let Some(successor) = successor {
            self.complete_replacement(ask, successor);
        }
        self.end_ask(ask, termination == Termination::StoppedByRm);
    }

    fn end_ask(&mut self, id: AskId, has_finished: bool) {
        let ask = &self.state.asks[id];
        let ended = match (ask.is_allocated(), ask.options.placeholder) {
            (false, _) => Ended::PendingAsk,
            (true, true) => Ended::Placeholder,
            (true, false) => Ended::Allocation,
        };
        let (app, role) = (ask.owner(), ask.options.role().cloned());
        let end = match ask.node().filter(|_| ask.is_allocated()) {
            None => MemberEnd::Withdrawn,
            Some(node) if ask.is_preempted() || self.departing_node == Some(node) => MemberEnd::Lost,
            Some(_) if has_finished => MemberEnd::Finished,
            Some(_) => MemberEnd::Lost,
        };
        if matches!(end, MemberEnd::Lost) {
            self.member_left(id, true);
        }
        self.drop_ask(id);
        self.member_ended(app, role.as_ref(), end);
        self.settle_app(app, &ended);
    }

    /// Take every trace of an ask away. Its application's state is left to the caller.
    pub(crate) fn drop_ask(&mut self, id: AskId) {
        match self.state.asks[id].status {
            Status::Pending => {
                self.drop_earmark(id);
                self.remove_pending(id);
            }
            _ => self.vacate_node(id),
        }
        if let Some(app) = self.state.asks[id].app {
            let (asks, place) = (&mut self.state.apps[app].asks, self.state.asks[id].place_in_app);
            asks.swap_remove(place as usize);
            if let Some(&moved) = asks.get(place as usize) {
                self.state.asks[moved].place_in_app = place;
            }
            self.count_placeholder(id, -1);
        }
        self.member_left(id, false);
        self.old_member_left(id);
        self.queue.forget_ask(id);
        self.preemption.forget_ask(id);
        self.outbox.ask_dropped(id);
        self.state.kube.pods.remove(id);
        self.state.asks.remove(id);
    }

    /// Take an ask off its node and refund it. Every way of ending an allocation goes through here.
    pub(crate) fn vacate_node(&mut self, id: AskId) {
        match self.state.asks[id].status {
            Status::Replacing(placeholder) => self.set_successor(placeholder, None),
            Status::Leaving { termination, ticket, successor } => {
                self.unconfirmed.remove(&ticket);
                self.timers.clear(Timer::Release(id));
                if termination == Termination::Preempted {
                    self.state.count_preempted(id, -1);
                }
                if let Some(successor) = successor {
                    self.vacate_node(successor);
                    self.add_pending(&[successor]);
                }
            }
            Status::Running if self.state.asks[id].app.is_some() => {
                self.set_placeholder_free(id, false);
                self.count_member(id, -1);
            }
            Status::Running | Status::Pending => (),
        }
        let node = self.remove_from_node(id);
        self.notify(ClusterEvent::Node(node, NodeChange::Emptier));
        let ask = &self.state.asks[id];
        let Some(app) = ask.app else { return };
        if self.state.pipeline.has_reserve_hooks {
            self.outbox.unreserve(ask.key.clone());
        }
        if ask.is_allocated() {
            self.state.allocated_priorities.add(ask.options.priority, -1);
            self.state.charge(id, -1);
            self.usage_changed(app, -1);
            self.notify(ClusterEvent::Refunded(id));
            self.report_ask(EventKind::NodeReleased, id, Some(node), None);
        }
    }

    fn own_ask(&self, key: &str) -> Option<AskId> {
        self.state.asks.find(key).filter(|&ask| self.state.asks[ask].app.is_some())
    }

    pub(crate) fn audit_releases(&self) -> Result<(), Discrepancy> {
        let leaving = self.state.asks.iter().filter_map(|(id, ask)| match ask.status {
            Status::Leaving { ticket, .. } => Some((ticket, id)),
            _ => None,
        });
        verify!(self.unconfirmed == leaving.collect(), "the releases that await confirmation are listed wrongly");
        Ok(())
    }
}
