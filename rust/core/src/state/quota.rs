//! What queues and limits allow. The cycle and `why_pending` both ask here.

use super::State;
use crate::app::AppState;
use crate::prelude::*;
use crate::queues::Principal;

/// Something with a maximum that applications are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Quota {
    Queue(QueueId),
    Account(AccountId),
}

/// Unlike a `Quota`, this outlasts a dynamic queue, an account's last application and a new configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QuotaName {
    partition: PartitionId,
    queue: Name,
    principal: Option<Principal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    pub quota: Quota,
    pub resource: ResourceId,
    pub shortfall: i128,
}

impl State {
    /// An application's accounts, then its queues from the leaf up.
    pub fn quotas(&self, app: AppId) -> impl Iterator<Item = Quota> + '_ {
        let app = &self.apps[app];
        app.accounts.iter().copied().map(Quota::Account).chain(self.queues.path(app.queue).map(Quota::Queue))
    }

    /// `None` is unlimited.
    #[inline(always)]
    pub fn maximum(&self, quota: Quota, resource: ResourceId) -> Option<i128> {
        match quota {
            Quota::Account(account) => self.accounts[account].max.get(resource).map(i128::from),
            Quota::Queue(queue) => match &self.queues[queue] {
                root if root.parent.is_none() && self.switches.cluster_quota => {
                    Some(self.partitions[root.partition].capacity.get(resource)).filter(|&total| total > 0)
                }
                queue => queue.settings.max.get(resource).map(i128::from),
            },
        }
    }

    /// What a queue may use for now, if its share or others' guarantees allow less than its maximum.
    #[inline(always)]
    pub fn bound(&self, quota: Quota, resource: ResourceId) -> Option<i128> {
        let Quota::Queue(queue) = quota else { return None };
        let bound = i128::from(self.queues[queue].allotment.bound.get(resource)?);
        self.maximum(quota, resource).is_none_or(|maximum| bound < maximum).then_some(bound)
    }

    /// The lower of its bound and its maximum.
    #[inline(always)]
    pub fn allowed(&self, quota: Quota, resource: ResourceId) -> Option<i128> {
        self.bound(quota, resource).or_else(|| self.maximum(quota, resource))
    }

    /// Whether `total` is more than the bound of one of the application's queues.
    pub fn is_over_a_bound(&self, app: AppId, total: &Totals) -> bool {
        self.quotas(app)
            .any(|quota| total.iter().any(|(it, amount)| self.bound(quota, it).is_some_and(|most| amount > most)))
    }

    #[inline(always)]
    pub fn headroom(&self, quota: Quota, resource: ResourceId) -> Option<i128> {
        let maximum = self.allowed(quota, resource)?;
        let (used, earmarked) = match quota {
            Quota::Account(account) => (&self.accounts[account].used, &self.accounts[account].earmarked),
            Quota::Queue(queue) => (&self.queues[queue].allocated, &self.queues[queue].earmarked),
        };
        let kept = if self.kept_quota.is_empty() { 0 } else { self.kept_in(quota, resource) };
        Some(maximum - used.get(resource) - earmarked.get(resource) - kept)
    }

    /// Whether any of the application's quotas has a maximum.
    pub fn is_capped(&self, app: AppId) -> bool {
        self.quotas(app).any(|quota| self.has_maximum(quota))
    }

    pub fn is_charged_to(&self, app: AppId, quota: Quota) -> bool {
        self.quotas(app).any(|it| it == quota)
    }

    /// Whether two applications are charged to one quota that has a maximum.
    pub fn share_a_cap(&self, app: AppId, other: AppId) -> bool {
        self.quotas(app).any(|quota| self.has_maximum(quota) && self.is_charged_to(other, quota))
    }

    #[inline(always)]
    fn has_maximum(&self, quota: Quota) -> bool {
        match quota {
            Quota::Account(account) => !self.accounts[account].max.is_empty(),
            Quota::Queue(queue) => {
                let queue = &self.queues[queue];
                !(queue.settings.max.is_empty() && queue.allotment.bound.is_empty())
                    || (queue.parent.is_none() && self.switches.cluster_quota)
            }
        }
    }

    pub fn earmarked_in(&self, quota: Quota) -> &Totals {
        match quota {
            Quota::Account(account) => &self.accounts[account].earmarked,
            Quota::Queue(queue) => &self.queues[queue].earmarked,
        }
    }

    /// How much of `total` the quota has no headroom for.
    pub fn lacking(&self, quota: Quota, total: &Totals) -> Totals {
        let mut lacking = Totals::default();
        for (resource, amount) in total.iter() {
            lacking.add_one(resource, self.headroom(quota, resource).map_or(0, |left| (amount - left).max(0)));
        }
        lacking
    }

    /// The application's quotas that have too little headroom for `total`.
    pub fn short_quotas(&self, app: AppId, total: &Totals) -> impl Iterator<Item = Quota> {
        let is_short = |quota, (resource, amount)| self.headroom(quota, resource).is_some_and(|left| left < amount);
        self.quotas(app).filter(move |&quota| total.iter().any(|it| is_short(quota, it)))
    }

    pub fn short_quota(&self, app: AppId, total: &Totals) -> Option<Quota> {
        self.short_quotas(app, total).next()
    }

    /// A part of `total` that is more than one of the application's quotas could ever allow.
    pub fn over_maximum(&self, app: AppId, total: &Totals) -> Option<(ResourceId, i128)> {
        self.quotas(app).find_map(|quota| {
            total.iter().find(|&(it, amount)| self.maximum(quota, it).is_some_and(|maximum| amount > maximum))
        })
    }

    #[cold]
    fn kept_in(&self, quota: Quota, resource: ResourceId) -> i128 {
        self.kept_quota.get(&self.quota_name(quota)).map_or(0, |kept| kept.get(resource))
    }

    pub(crate) fn quota_name(&self, quota: Quota) -> QuotaName {
        let (queue, principal) = match quota {
            Quota::Queue(queue) => (queue, None),
            Quota::Account(account) => (self.accounts[account].queue, Some(self.accounts[account].principal.clone())),
        };
        QuotaName { partition: self.queues[queue].partition, queue: self.queues[queue].path.clone(), principal }
    }

    pub(crate) fn find_quota(&self, name: &QuotaName) -> Option<Quota> {
        let queue = self.queues.find(name.partition, &name.queue)?;
        let Some(principal) = &name.principal else { return Some(Quota::Queue(queue)) };
        self.accounts.find(queue, principal).map(Quota::Account)
    }

    /// The first of `excesses`, which every decision asks for.
    pub fn first_excess(&self, ask: AskId) -> Option<Excess> {
        let (charge, app) = (self.asks[ask].charge(), self.app_of(ask));
        let of_account = |&account| charge.iter().find_map(|it| self.excess(Quota::Account(account), it));
        let of_queue = |queue| {
            let quota = Some(Quota::Queue(queue)).filter(|&it| self.has_maximum(it))?;
            charge.iter().find_map(|it| self.excess(quota, it))
        };
        let plain = app.accounts.iter().find_map(of_account).or_else(|| self.queues.path(app.queue).find_map(of_queue));
        plain.or_else(|| {
            self.minds_late_members(ask).then(|| self.excesses_due_to_late_members(ask).first().copied())?
        })
    }

    /// Each maximum that placing this ask would pass, in the order of `quotas`, and then those that late members add.
    pub fn excesses(&self, ask: AskId) -> impl Iterator<Item = Excess> + '_ {
        let late = if self.minds_late_members(ask) { self.excesses_due_to_late_members(ask) } else { Vec::new() };
        let (app, charge) = (self.asks[ask].owner(), self.asks[ask].charge());
        self.quotas(app).flat_map(move |quota| charge.iter().filter_map(move |it| self.excess(quota, it))).chain(late)
    }

    #[inline(always)]
    fn excess(&self, quota: Quota, (resource, amount): (ResourceId, i64)) -> Option<Excess> {
        let shortfall = i128::from(amount) - self.headroom(quota, resource)?;
        (shortfall > 0).then_some(Excess { quota, resource, shortfall })
    }

    /// The first quota that limits how many applications run, if this application has no slot there yet.
    pub fn needs_slot(&self, app: AppId) -> Option<Quota> {
        self.slot_where(app, |_, _| true)
    }

    /// A quota that already runs as many applications as it may, if this application has no slot there yet.
    pub fn lacks_slot(&self, app: AppId) -> Option<Quota> {
        self.slot_where(app, |taken, maximum| taken >= maximum)
    }

    #[inline]
    fn slot_where(&self, id: AppId, matters: impl Fn(u64, u64) -> bool) -> Option<Quota> {
        let app = &self.apps[id];
        if app.state != AppState::Accepted {
            return None;
        }
        self.quotas(id).find(|&quota| {
            let (has_slot, taken, maximum) = match quota {
                Quota::Account(account) => {
                    let account = &self.accounts[account];
                    (app.has_account_slot, account.slots, account.max_applications)
                }
                Quota::Queue(queue) => {
                    (app.has_slot, self.queues[queue].slots, self.queues[queue].settings.max_applications)
                }
            };
            !has_slot && maximum.is_some_and(|maximum| matters(taken, maximum))
        })
    }
}
