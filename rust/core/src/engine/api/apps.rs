//! Applications coming, changing state, and going.

use crate::app::{App, AppSpec, AppState, Step};
use crate::config::{AppOrder, QueueSettings};
use crate::engine::{ClusterEvent, Engine, Timer};
use crate::output::{EventKind, Termination};
use crate::prelude::*;
use crate::resources::quantity;
use crate::state::Quota;

/// Where the placement rules send an application.
#[derive(Clone, Debug)]
pub struct Destination {
    pub partition: Name,
    pub leaf: Name,
    /// The settings of the leaf, if it has to be created.
    pub create: Option<QueueSettings>,
}

/// Which kind of ask an application has just lost.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ended {
    PendingAsk,
    Placeholder,
    Allocation,
}

impl Engine {
    /// Add an application to the queue that the placement rules chose. Returns the reason if it is rejected.
    pub fn add_app(&mut self, spec: AppSpec, destination: Result<Destination, String>) -> Option<String> {
        let leaf = match self.state.find_app(&spec.name) {
            Some(_) => Err(format!("application '{}' already exists", spec.name)),
            None => destination.and_then(|destination| self.leaf_for(destination)),
        };
        let leaf = match leaf.and_then(|leaf| self.check_gang(&spec, leaf).map(|()| leaf)) {
            Ok(leaf) => leaf,
            Err(reason) => {
                self.reject(spec.name, None, &reason);
                return Some(reason);
            }
        };
        let (name, arrival) = (spec.name.clone(), self.next_serial());
        let mut app = App::new(spec, leaf, self.state.now, arrival);
        app.accounts = self.state.accounts.open(&self.state.queues, leaf, &app.spec);
        let id = self.state.apps.insert(app);
        self.state.app_ids.insert(name, id);
        self.find_tree(id);
        self.state.queues[leaf].apps.insert(arrival, id);
        self.planning.note_change();
        self.report_app(EventKind::AppAdded, id);
        None
    }

    /// Returns whether the application was there.
    pub fn remove_app(&mut self, name: &str) -> bool {
        self.state.find_app(name).map(|app| self.drop_app(app, true)).is_some()
    }

    /// The application's work has already ended, so no releases are reported. Returns whether it was there.
    pub fn fail_app(&mut self, name: &str) -> bool {
        let Some(app) = self.state.find_app(name) else { return false };
        self.set_app_state(app, AppState::Failing);
        self.set_app_state(app, AppState::Failed);
        self.drop_app(app, false);
        true
    }

    fn leaf_for(&mut self, Destination { partition, leaf, create }: Destination) -> Result<QueueId, String> {
        let partition = self.state.find_partition(&partition).ok_or_else(|| format!("no partition '{partition}'"))?;
        let queue = match (self.state.queues.find(partition, &leaf), create) {
            (None, Some(settings)) => self.find_or_create_queue(partition, &leaf).inspect(|&id| {
                let queue = &mut self.state.queues[id];
                (queue.leaf, queue.settings) = (true, settings);
                // The application may still be rejected, which would leave the new queue empty.
                self.state.queues.note_idle(id, self.state.now);
            }),
            (found, _) => found,
        };
        queue.filter(|&queue| self.state.queues[queue].leaf).ok_or_else(|| format!("no leaf queue '{leaf}'"))
    }

    fn find_or_create_queue(&mut self, partition: PartitionId, path: &str) -> Option<QueueId> {
        self.state.queues.find(partition, path).or_else(|| {
            let parent = self.find_or_create_queue(partition, path.rsplit_once('.')?.0)?;
            (!self.state.queues[parent].leaf).then(|| self.state.queues.insert(partition, Some(parent), path.into()))
        })
    }

    fn check_gang(&self, spec: &AppSpec, leaf: QueueId) -> Result<(), String> {
        let (queues, wanted) = (&self.state.queues, || spec.placeholder_ask.iter().filter(|&(_, amount)| amount > 0));
        if wanted().next().is_some() && queues[leaf].settings.app_order == AppOrder::Fair {
            return Err(format!("queue {} sorts by fair share, so it takes no gangs", queues[leaf].path));
        }
        for queue in queues.path(leaf).map(|queue| &queues[queue]) {
            for (resource, amount) in wanted() {
                if let Some(max) = queue.settings.max.get(resource).filter(|&max| amount > max) {
                    let [amount, max] = [amount, max].map(|it| quantity::format(it.into(), resource.unit()));
                    let (name, path) = (self.state.names.name(resource), &queue.path);
                    return Err(format!("the gang needs {amount} {name}, and the max of queue {path} is {max}"));
                }
            }
        }
        Ok(())
    }

    /// The application has been charged for an ask, or refunded with `times` at -1.
    pub(crate) fn usage_changed(&mut self, id: AppId, times: i64) {
        let app = &self.state.apps[id];
        let queue = &mut self.state.queues[app.queue];
        match (app.allocated.count + app.placeholders.count, times) {
            (0, _) => drop(queue.allocated_apps.remove(&app.arrival)),
            (1, 1) => drop(queue.allocated_apps.insert(app.arrival, id)),
            _ => (),
        }
        if matches!(queue.settings.app_order, AppOrder::Fair | AppOrder::Drf) || self.state.pipeline.orders_apps {
            self.notify(ClusterEvent::AppOrderChanged(id));
        }
    }

    pub(crate) fn app_asked(&mut self, app: AppId) {
        match self.state.apps[app].state {
            // Without an idle timeout the application never ends, so it must compete for a slot again.
            AppState::Completing if self.state.switches.idle_timeout.is_none() => {
                self.set_app_state(app, AppState::Accepted);
            }
            AppState::New | AppState::Completing => self.step_app(app, Step::Run),
            _ => (),
        }
    }

    /// Update an application's state after one of its asks has ended.
    pub(crate) fn settle_app(&mut self, id: AppId, ended: &Ended) {
        let app = &self.state.apps[id];
        let (idle, no_placeholders) = (app.is_idle(), app.placeholders.is_empty());
        let last_placeholder = *ended == Ended::Placeholder && no_placeholders;
        if last_placeholder {
            self.timers.clear(Timer::Placeholders(id));
        }
        let is_leaving = |&ask| matches!(self.state.asks[ask].status, Status::Leaving { .. });
        let step = match app.state {
            AppState::Failing => (no_placeholders && !app.asks.iter().any(is_leaving)).then_some(Step::Fail),
            AppState::Resuming => no_placeholders.then_some(Step::Run),
            AppState::Completing => {
                (last_placeholder && self.state.switches.idle_timeout.is_some()).then_some(Step::Complete)
            }
            _ => (idle && (no_placeholders || *ended == Ended::Allocation)).then_some(Step::Complete),
        };
        step.into_iter().for_each(|step| self.step_app(id, step));
    }

    pub(crate) fn time_out_idle_app(&mut self, app: AppId) {
        match self.state.apps[app].placeholders.is_empty() {
            true => self.step_app(app, Step::Complete),
            false => self.release_free_placeholders(app, &"the application has finished".into()),
        }
    }

    /// The application is gone afterwards if the step ends it.
    pub(crate) fn step_app(&mut self, app: AppId, step: Step) {
        let next = self.state.apps[app].state.after(step);
        self.set_app_state(app, next);
        if matches!(next, AppState::Completed | AppState::Failed) {
            self.drop_app(app, true);
        }
    }

    fn set_app_state(&mut self, id: AppId, next: AppState) {
        let app = &mut self.state.apps[id];
        let before = std::mem::replace(&mut app.state, next);
        if before == next {
            return;
        }
        // As in YuniKorn, a slot taken before the start is kept until the application ends, if it ever does.
        let idles_for_ever = next == AppState::Completing && self.state.switches.idle_timeout.is_none();
        let keeps_slot = app.has_slot && before != AppState::Running && !idles_for_ever;
        self.set_slot(id, next == AppState::Running || keeps_slot);
        if before == AppState::Accepted {
            self.notify(ClusterEvent::AppChanged(id));
        }
        if next == AppState::Completing {
            self.set_account_slot(id, false);
        }
        self.reset_idle_timer(id);
        self.report_app(EventKind::AppState, id);
    }

    pub(crate) fn reset_idle_timer(&mut self, app: AppId) {
        match self.state.switches.idle_timeout.filter(|_| self.state.apps[app].state == AppState::Completing) {
            Some(timeout) => self.timers.set(Timer::Idle(app), self.state.now + timeout),
            None => self.timers.clear(Timer::Idle(app)),
        }
    }

    /// An application that has yet to start takes a slot with its first placeholder or reservation.
    pub(crate) fn take_slot(&mut self, app: AppId) {
        if self.state.apps[app].state == AppState::Accepted && !self.state.apps[app].has_slot {
            self.set_slot(app, true);
            self.notify(ClusterEvent::AppChanged(app));
        }
    }

    pub(crate) fn set_slot(&mut self, id: AppId, has_slot: bool) {
        let app = &mut self.state.apps[id];
        if std::mem::replace(&mut app.has_slot, has_slot) == has_slot {
            return;
        }
        let mut next = Some(app.queue);
        while let Some(id) = next {
            let queue = &mut self.state.queues[id];
            queue.slots = if has_slot { queue.slots + 1 } else { queue.slots - 1 };
            next = queue.parent;
            if !has_slot {
                self.notify(ClusterEvent::SlotFreed(Quota::Queue(id)));
            }
        }
    }

    pub(crate) fn set_account_slot(&mut self, id: AppId, has_slot: bool) {
        let app = &mut self.state.apps[id];
        if std::mem::replace(&mut app.has_account_slot, has_slot) == has_slot || app.accounts.is_empty() {
            return;
        }
        for account in app.accounts.clone() {
            let slots = &mut self.state.accounts[account].slots;
            *slots = if has_slot { *slots + 1 } else { *slots - 1 };
            if !has_slot {
                self.notify(ClusterEvent::SlotFreed(Quota::Account(account)));
            }
        }
        self.notify(ClusterEvent::AppChanged(id));
    }

    fn drop_app(&mut self, id: AppId, report_releases: bool) {
        for ask in self.state.by_arrival(&self.state.apps[id].asks) {
            if report_releases {
                self.report_stopped(ask, Termination::StoppedByRm);
            }
            self.drop_ask(ask);
        }
        self.set_slot(id, false);
        self.set_account_slot(id, false);
        for timer in [Timer::Idle, Timer::Placeholders, Timer::Roles, Timer::LateMembers] {
            self.timers.clear(timer(id));
        }
        self.planning.note_change();
        self.queue.forget_app(id);
        self.report_app(EventKind::AppRemoved, id);
        let app = self.state.apps.remove(id);
        app.accounts.iter().for_each(|&account| self.state.accounts.leave(account));
        self.state.queues[app.queue].apps.remove(&app.arrival);
        self.state.queues.note_idle(app.queue, self.state.now);
        self.state.app_ids.remove(&app.spec.name);
    }
}
