//! YuniKorn's gangs, which take their room with placeholders that real asks then replace.

use std::ops::Bound::{Excluded, Unbounded};

use crate::app::{AppState, Step, TaskGroup};
use crate::backlog::{Block, BlockKey, RequeueEvent};
use crate::devices::Picks;
use crate::engine::api::Ended;
use crate::engine::{AttemptResult, ClusterEvent, Engine, Timer};
use crate::output::{Outcome, Termination};
use crate::prelude::*;
use crate::ranking::Attempt;
use crate::transaction::Transaction;

const DEFAULT_TIMEOUT: Time = Time::seconds(900);

fn placeholder_group(ask: &Ask) -> Option<&Name> {
    ask.options.task_group().filter(|_| ask.options.placeholder)
}

impl Engine {
    /// The task group of a real ask, while it has placeholders that are pending, running or leaving.
    pub(crate) fn awaited_group(&self, id: AskId) -> Option<(&Name, &TaskGroup)> {
        let options = &self.state.asks[id].options;
        let name = options.task_group().filter(|_| !options.placeholder)?;
        self.state.app_of(id).task_groups.get_key_value(name)
    }

    /// Count an ask in its task group, or no longer with `times` at -1, if it is a placeholder.
    pub(crate) fn count_placeholder(&mut self, id: AskId, times: isize) {
        let Some(name) = placeholder_group(&self.state.asks[id]).cloned() else { return };
        let app = self.state.asks[id].owner();
        let groups = &mut self.state.apps[app].task_groups;
        let group = groups.entry(name.clone()).or_default();
        let before = group.placeholders;
        group.placeholders = before.saturating_add_signed(times);
        if group.placeholders == 0 {
            groups.remove(&name);
        } else if before > 0 {
            return;
        }
        for member in self.state.by_arrival(&self.state.apps[app].asks) {
            let Ask { status, options, .. } = &self.state.asks[member];
            if *status == Status::Pending && !options.placeholder && options.task_group() == Some(&name) {
                self.requeue(member);
            }
        }
    }

    /// Mark a placeholder as available for a real ask to replace, or as not.
    pub(crate) fn set_placeholder_free(&mut self, id: AskId, free: bool) {
        let ask = &self.state.asks[id];
        let Some(group) =
            placeholder_group(ask).and_then(|name| self.state.apps[ask.owner()].task_groups.get_mut(name))
        else {
            return;
        };
        let _ = if free { group.free.insert((ask.arrival, id)) } else { group.free.remove(&(ask.arrival, id)) };
    }

    pub(crate) fn placeholder_started(&mut self, ask: AskId) {
        let id = self.state.asks[ask].owner();
        self.set_placeholder_free(ask, true);
        self.notify(ClusterEvent::PlaceholderStarted(id));
        let app = &self.state.apps[id];
        if app.placeholders.count == 1 && app.state == AppState::Accepted {
            let timeout = app.spec.placeholder_timeout.filter(|&timeout| timeout > Time::ZERO);
            self.timers.set(Timer::Placeholders(id), self.state.now + timeout.unwrap_or(DEFAULT_TIMEOUT));
        }
        if app.placeholders.total == Totals::from(&app.spec.placeholder_ask) {
            self.step_app(id, Step::Run);
        }
    }

    pub(crate) fn try_replacement(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<AttemptResult> {
        let (name, group) = self.awaited_group(ask).expect("the replacement pass has only asks that await a group");
        let Some(&first) = group.free.first() else {
            let app = self.state.asks[ask].owner();
            let block_key = BlockKey::TaskGroup(app, name.clone());
            return Ok(AttemptResult::Blocked(Block::new(block_key, RequeueEvent::FreePlaceholder(app))));
        };
        let (attempt, mut next) = (self.attempt(host, ask)?, Some(first));
        while let Some(entry @ (_, placeholder)) = next {
            if !self.state.asks[ask].demand.is_within(&self.state.asks[placeholder].demand) {
                let reason = format!("too small for {}", self.state.asks[ask].key).into();
                self.request_release(placeholder, Termination::Timeout, &reason);
                return Ok(AttemptResult::Decided);
            }
            if let Some(placement) = self.take_over(host, &attempt, placeholder)? {
                return Ok(self.replace(placeholder, ask, placement));
            }
            next =
                self.awaited_group(ask).and_then(|(_, it)| it.free.range((Excluded(entry), Unbounded)).next().copied());
        }
        // Every placeholder's node is refused, so the ask takes a placeholder's quota to some other node.
        let search = match (self.state.asks[ask].options.required_node(), self.state.required_node(ask)) {
            (None, _) => self.search(host, &attempt, None)?.ok(),
            (Some(_), Some(node)) => self.search(host, &attempt, Some(node))?.ok(),
            (Some(_), None) => None,
        };
        Ok(match search {
            Some(placement) => self.replace(first.1, ask, placement),
            None => AttemptResult::Blocked(Block::new(BlockKey::Singleton(ask), RequeueEvent::Anything)),
        })
    }

    /// The placeholder's own place, if the hooks accept it once the placeholder is gone.
    fn take_over(&mut self, host: &mut dyn Host, attempt: &Attempt, placeholder: AskId) -> Answer<Option<Placement>> {
        let mut trial = Transaction::new(&mut self.state);
        let held = trial.remove_from_node(placeholder);
        let (ask, node) = (&trial.asks[attempt.ask], &trial.nodes[held.node]);
        let allowed = |index: &u16| ask.demand.gpu.allows(&node.ledger.devices[usize::from(*index)].spec.model);
        let devices: Picks = held.devices.iter().copied().filter(allowed).take(ask.demand.gpu.count.into()).collect();
        let accepted = devices.len() == usize::from(ask.demand.gpu.count)
            && ask.options.required_node().is_none_or(|required| *required == node.name)
            && self.ranker.objection(&trial, host, attempt, held.node)?.is_none();
        let Some(Ok(claims)) = accepted.then(|| attempt.claims_on(&trial, host, held.node)).transpose()? else {
            return Ok(None);
        };
        let refusal = host.reserve(&trial, attempt.ask, &attempt.signature.per_plugin, held.node)?;
        Ok(refusal.is_none().then_some(Placement {
            node: held.node,
            devices,
            claims,
            ledger_state: LedgerState::Replacing,
            since: trial.now,
        }))
    }

    fn replace(&mut self, placeholder: AskId, ask: AskId, placement: Placement) -> AttemptResult {
        let reason = format!("replaced by {}", self.state.asks[ask].key).into();
        self.request_release(placeholder, Termination::PlaceholderReplaced, &reason);
        self.set_successor(placeholder, Some(ask));
        self.drop_earmark(ask);
        self.add_to_node(ask, placement);
        self.remove_pending(ask);
        self.state.asks[ask].status = Status::Replacing(placeholder);
        AttemptResult::Decided
    }

    pub(crate) fn set_successor(&mut self, placeholder: AskId, ask: Option<AskId>) {
        if let Status::Leaving { successor, .. } = &mut self.state.asks[placeholder].status {
            *successor = ask;
        }
        // A node on which a successor waits cannot get a hold, so this change may allow one.
        self.notify(ClusterEvent::HoldsAllowed);
    }

    /// Start the real ask of a placeholder that is about to be dropped.
    pub(crate) fn complete_replacement(&mut self, placeholder: AskId, ask: AskId) {
        self.set_successor(placeholder, None);
        let (id, devices) = (self.state.asks[ask].owner(), self.set_ledger_state(ask, LedgerState::Allocated));
        self.decide(ask, Outcome::Allocation { devices });
        // The first real member of a gang that was never whole does not count as a start, unless it is also the last.
        let app = &self.state.apps[id];
        let is_last = app.placeholders.count == 1 && app.pending.is_empty();
        let runs = is_last || !app.allocated.is_empty() || app.state == AppState::Completing;
        self.start_charging(ask);
        if runs {
            self.step_app(id, Step::Run);
        }
    }

    pub(crate) fn time_out_placeholders(&mut self, id: AppId) {
        let reason = "the gang's placeholders timed out".into();
        if matches!(self.state.apps[id].state, AppState::Running | AppState::Completing) {
            return self.release_free_placeholders(id, &reason);
        }
        self.step_app(id, if self.state.apps[id].spec.hard_gang { Step::Fail } else { Step::Resume });
        for ask in self.state.by_arrival(&self.state.apps[id].asks) {
            match self.state.asks[ask].status {
                Status::Running => self.request_release(ask, Termination::Timeout, &reason),
                Status::Pending | Status::Replacing(_) => {
                    let (termination, reason) = (Termination::Timeout, Some(reason.clone()));
                    self.decide(ask, Outcome::Release { termination, needs_confirm: false, reason, preemptor: None });
                    self.drop_ask(ask);
                }
                Status::Leaving { .. } => (),
            }
        }
        self.settle_app(id, &Ended::PendingAsk);
    }

    pub(crate) fn release_free_placeholders(&mut self, app: AppId, reason: &Name) {
        let groups = self.state.apps[app].task_groups.values();
        let free: Vec<_> = groups.flat_map(|group| group.free.iter().map(|&(_, ask)| ask)).collect();
        free.into_iter().for_each(|ask| self.request_release(ask, Termination::Timeout, reason));
    }
}
