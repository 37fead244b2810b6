//! The rank of each member of a gang, which says what slice it is in.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::app::App;
use crate::prelude::*;

/// The ranks with which members that state none have started, by key.
///
/// Until a gang starts, its ranks follow the order of asking. After that a member keeps its rank, also if it is lost
/// and asked for again, and any other new member takes the lowest that is vacant.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranks(FxHashMap<Name, u32>);

impl Ranks {
    /// The rank of each pending or running member that is in no subgroup. `is_new_life` disregards earlier starts.
    pub fn of_members(&self, state: &State, app: &App, is_new_life: bool) -> FxHashMap<AskId, u32> {
        let (mut ranks, mut unranked) = (FxHashMap::default(), Vec::new());
        ranks.reserve(app.asks.len());
        for (id, ask) in app.asks.iter().map(|&id| (id, &state.asks[id])) {
            if matches!(ask.status, Status::Leaving { .. }) || ask.options.subgroup().is_some() {
                continue;
            }
            match ask.options.member_rank().or_else(|| self.0.get(&ask.key).copied().filter(|_| !is_new_life)) {
                Some(rank) => drop(ranks.insert(id, rank)),
                None => unranked.push((ask.arrival, id)),
            }
        }
        unranked.sort_unstable();
        let taken: FxHashSet<u32> = ranks.values().copied().collect();
        ranks.extend(unranked.into_iter().map(|(_, id)| id).zip((0..).filter(|rank| !taken.contains(rank))));
        ranks
    }

    /// What to remember now that this member has started, or `None` if nothing changes.
    pub fn after_start(&self, state: &State, started: AskId, is_first: bool) -> Option<Self> {
        let ask = &state.asks[started];
        let has_own_place = ask.options.member_rank().is_some() || ask.options.subgroup().is_some();
        if !is_first && (has_own_place || self.0.contains_key(&ask.key)) {
            return None;
        }
        let ranks = self.of_members(state, state.app_of(started), is_first);
        let taken: FxHashSet<u32> = ranks.values().copied().collect();
        let vacant = self.0.iter().filter(|&(_, rank)| !is_first && !taken.contains(rank));
        let present = ranks.iter().map(|(&id, rank)| (&state.asks[id].key, rank));
        Some(Self(vacant.chain(present).map(|(key, &rank)| (key.clone(), rank)).collect()))
    }
}
