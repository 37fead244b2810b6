//! What each limited user and group uses below a queue.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Queues;
use crate::app::AppSpec;
use crate::arena::Arena;
use crate::config::Limit;
use crate::prelude::*;

const ANYONE: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Principal {
    User(Name),
    Group(Name),
}

#[derive(Clone, Debug)]
pub struct Account {
    pub queue: QueueId,
    pub principal: Principal,
    pub max: Amounts,
    pub max_applications: Option<u64>,
    pub used: Totals,
    pub earmarked: Totals,
    pub slots: u64,
    apps: usize,
}

/// An account exists while an application is charged to it.
#[derive(Clone, Debug, Default, derive_more::Index, derive_more::IndexMut)]
pub struct Accounts {
    #[index]
    #[index_mut]
    accounts: Arena<AccountId, Account>,
    by_principal: FxHashMap<(QueueId, Principal), AccountId>,
}

impl Accounts {
    /// The accounts that limit an application in this leaf.
    pub(crate) fn open(&mut self, queues: &Queues, leaf: QueueId, app: &AppSpec) -> SmallVec<[AccountId; 4]> {
        let group = queues.path(leaf).find_map(|queue| charged_group(&queues[queue].limits, &app.groups));
        let mut opened = SmallVec::new();
        for queue in queues.path(leaf) {
            let limits = &queues[queue].limits;
            let for_user = |user: &str| limits.iter().rfind(|limit| limit.users.iter().any(|named| **named == *user));
            if let Some(limit) = for_user(&app.user).or_else(|| for_user(ANYONE)) {
                opened.push(self.join(queue, Principal::User(app.user.clone()), limit));
            }
            if let Some(group) = group
                && let Some(limit) = limits.iter().rfind(|limit| limit.groups.contains(group))
            {
                opened.push(self.join(queue, Principal::Group(group.clone()), limit));
            }
        }
        opened
    }

    pub(crate) fn leave(&mut self, id: AccountId) {
        self.accounts[id].apps -= 1;
        if self.accounts[id].apps == 0 {
            let account = self.accounts.remove(id);
            self.by_principal.remove(&(account.queue, account.principal));
        }
    }

    pub(crate) fn find(&self, queue: QueueId, principal: &Principal) -> Option<AccountId> {
        self.by_principal.get(&(queue, principal.clone())).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (AccountId, &Account)> {
        self.accounts.iter()
    }

    fn join(&mut self, queue: QueueId, principal: Principal, limit: &Limit) -> AccountId {
        let id = *self.by_principal.entry((queue, principal.clone())).or_insert_with(|| {
            let (max, max_applications) = (limit.max.clone(), limit.max_applications);
            let (used, earmarked) = Default::default();
            self.accounts.insert(Account {
                queue,
                principal,
                max,
                max_applications,
                used,
                earmarked,
                slots: 0,
                apps: 0,
            })
        });
        self.accounts[id].apps += 1;
        id
    }
}

/// The first configured group that the user is in, or else the pool that everyone else shares.
fn charged_group<'a>(limits: &'a [Limit], groups: &[Name]) -> Option<&'a Name> {
    let configured = || limits.iter().flat_map(|limit| &limit.groups);
    configured().find(|&group| groups.contains(group)).or_else(|| configured().find(|&group| **group == *ANYONE))
}
