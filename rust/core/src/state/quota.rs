//! What queues and limits allow. The cycle and `why_pending` both ask here.

use super::State;
use crate::app::AppState;
use crate::arena::{AccountId, AppId, AskId, QueueId};
use crate::queues::{Account, Queue};
use crate::resources::{Amounts, ResourceId, Totals};

/// Something with a maximum that applications are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Budget {
    Queue(QueueId),
    Account(AccountId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    pub budget: Budget,
    pub resource: ResourceId,
    pub shortfall: i128,
}

/// One budget's maximum, and what is taken of it.
#[derive(Clone, Copy)]
struct Allowance<'a> {
    budget: Budget,
    max: &'a Amounts,
    /// Stands in for `max` at a root.
    cluster: Option<&'a Totals>,
    used: &'a Totals,
    promised: &'a Totals,
}

impl<'a> Allowance<'a> {
    #[inline]
    fn maximum(self, resource: ResourceId) -> Option<i128> {
        match self.cluster {
            Some(capacity) => Some(capacity.get(resource)).filter(|&total| total > 0),
            None => self.max.get(resource).map(i128::from),
        }
    }

    #[inline]
    fn headroom(self, resource: ResourceId) -> Option<i128> {
        Some(self.maximum(resource)? - self.used.get(resource) - self.promised.get(resource))
    }

    #[inline]
    fn excesses(self, charge: &'a Amounts) -> impl Iterator<Item = Excess> + 'a {
        charge.iter().filter_map(move |(resource, amount)| {
            let shortfall = i128::from(amount) - self.headroom(resource)?;
            (shortfall > 0).then_some(Excess { budget: self.budget, resource, shortfall })
        })
    }
}

impl State {
    /// An application's accounts, then its queues from the leaf up.
    pub fn budgets(&self, app: AppId) -> impl Iterator<Item = Budget> + '_ {
        let app = &self.apps[app];
        app.accounts.iter().copied().map(Budget::Account).chain(self.queues.path(app.queue).map(Budget::Queue))
    }

    /// `None` is unlimited.
    pub fn maximum(&self, budget: Budget, resource: ResourceId) -> Option<i128> {
        self.allowance(budget).maximum(resource)
    }

    pub fn headroom(&self, budget: Budget, resource: ResourceId) -> Option<i128> {
        self.allowance(budget).headroom(resource)
    }

    /// The first of `excesses`, which every decision asks for.
    pub fn first_excess(&self, ask: AskId) -> Option<Excess> {
        let (charge, app) = (self.asks[ask].charge(), self.app_of(ask));
        let of_account = |&account| self.allowance(Budget::Account(account)).excesses(charge).next();
        let of_queue = |queue| self.allowance(Budget::Queue(queue)).excesses(charge).next();
        app.accounts.iter().find_map(of_account).or_else(|| self.queues.path(app.queue).find_map(of_queue))
    }

    /// Each maximum that placing this ask would pass, in the order of `budgets`.
    pub fn excesses(&self, ask: AskId) -> impl Iterator<Item = Excess> + '_ {
        let ask = &self.asks[ask];
        self.budgets(ask.owner()).flat_map(|budget| self.allowance(budget).excesses(ask.charge()))
    }

    #[inline]
    fn allowance(&self, budget: Budget) -> Allowance<'_> {
        match budget {
            Budget::Account(account) => {
                let Account { max, used, promised, .. } = &self.accounts[account];
                Allowance { budget, max, cluster: None, used, promised }
            }
            Budget::Queue(queue) => {
                let Queue { settings, allocated, promised, parent, partition, .. } = &self.queues[queue];
                let is_the_cluster = parent.is_none() && self.switches.cluster_quota;
                let cluster = is_the_cluster.then(|| &self.partitions[*partition].capacity);
                Allowance { budget, max: &settings.max, cluster, used: allocated, promised }
            }
        }
    }

    /// The first budget that limits how many applications run, if this one has yet to start there.
    pub fn needs_slot(&self, app: AppId) -> Option<Budget> {
        self.slot_where(app, |_, _| true)
    }

    /// A budget that already runs as many applications as it may, if this one has yet to start there.
    pub fn lacks_slot(&self, app: AppId) -> Option<Budget> {
        self.slot_where(app, |taken, maximum| taken >= maximum)
    }

    #[inline]
    fn slot_where(&self, id: AppId, matters: impl Fn(u64, u64) -> bool) -> Option<Budget> {
        let app = &self.apps[id];
        if app.state != AppState::Accepted {
            return None;
        }
        self.budgets(id).find(|&budget| {
            let (holds, taken, maximum) = match budget {
                Budget::Account(account) => {
                    let account = &self.accounts[account];
                    (app.holds_account_slot, account.slots, account.max_applications)
                }
                Budget::Queue(queue) => {
                    (app.holds_slot, self.queues[queue].slots, self.queues[queue].settings.max_applications)
                }
            };
            !holds && maximum.is_some_and(|maximum| matters(taken, maximum))
        })
    }
}
