//! Asks that are placed together.

use ordered_float::OrderedFloat;

use crate::arena::AskId;
use crate::gang::Headcount;
use crate::interner::Interned;
use crate::ranking::Signature;
use crate::resources::Totals;
use crate::state::State;

#[derive(Clone, Debug)]
pub struct Member {
    pub ask: AskId,
    pub signature: Interned<Signature>,
}

/// Pending asks of one application, in their order, of which `needed` must be placed together.
#[derive(Clone, Debug)]
pub struct Group {
    pub members: Vec<Member>,
    pub needed: Headcount,
}

impl Group {
    pub fn lead(&self) -> AskId {
        self.members[0].ask
    }

    pub fn asks(&self) -> impl Iterator<Item = AskId> + '_ {
        self.members.iter().map(|member| member.ask)
    }

    /// Whether any member could stand in for any other, roles aside.
    pub fn is_uniform(&self, state: &State) -> bool {
        self.members.iter().all(|it| it.signature == self.members[0].signature && !state.is_pinned(it.ask))
    }

    /// What the members that must start add up to at least.
    pub fn least_total(&self, state: &State) -> Totals {
        let mut total = Totals::default();
        for &resource in state.names.alphabetical() {
            let mut amounts: Vec<_> = self.asks().map(|ask| state.asks[ask].charge().or_zero(resource)).collect();
            amounts.sort_unstable();
            total.add_one(resource, amounts.into_iter().take(self.needed.total as usize).map(i128::from).sum());
        }
        total
    }

    /// The members' own order and, if they differ, also the largest first and the smallest first.
    pub(super) fn orders(&self, state: &State) -> Vec<Vec<&Member>> {
        let given: Vec<_> = self.members.iter().collect();
        if given.len() == 1 || self.is_uniform(state) {
            return vec![given];
        }
        let cluster = &state.partitions[state.partition_of(self.lead())].capacity;
        let size = |member: &Member| OrderedFloat(Totals::from(&member.signature.demand.needs).dominant_share(cluster));
        let (mut largest_first, mut smallest_first) = (given.clone(), given.clone());
        largest_first.sort_by_cached_key(|member| (!state.is_pinned(member.ask), -size(member)));
        smallest_first.sort_by_cached_key(|member| size(member));
        vec![given, largest_first, smallest_first]
    }
}
