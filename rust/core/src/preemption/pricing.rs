//! What clearing a node would cost, worked out on a copy of its ledger.
//!
//! It gives the cost that `VictimFinder::victims_on` finds in a transaction, for an ask whose filters answer alike
//! whichever victims leave. A gang that would leave whole is summed up once, not removed again for each of its nodes.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Rules;
use super::candidates::{Candidate, Cost, Loss, in_the_way, lacking};
use crate::nodes::Ledger;
use crate::prelude::*;

pub(super) enum Price {
    Known(Cost),
    CannotBeCleared,
    /// The node has a case that only the search in a transaction handles.
    Unknown,
}

/// What leaves when any member of a gang without spare members is evicted.
struct WholeGang {
    may_be_taken: bool,
    loss: Loss,
    charge: Totals,
}

/// Valid for as long as the state does not change.
pub(super) struct Pricer<'a> {
    rules: &'a Rules,
    gangs: FxHashMap<AppId, WholeGang>,
}

impl<'a> Pricer<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, gangs: FxHashMap::default() }
    }

    pub fn price(&mut self, state: &State, demand: &Demand, node: NodeId, candidates: &[Candidate]) -> Price {
        if candidates.is_empty() {
            return Price::CannotBeCleared;
        }
        let (rules, mut ledger) = (self.rules, state.nodes[node].ledger.clone());
        let mut freed = SmallVec::<[(QueueId, Totals); 2]>::new();
        let mut taken = SmallVec::<[(&Candidate, Option<AppId>); 32]>::new();
        let mut passed_over = Vec::new();
        for candidate in candidates {
            if !rules.by_priority_alone && ledger.fits(demand) {
                break;
            }
            let (victim, app) = (&state.asks[candidate.ask], state.app_of(candidate.ask));
            let gang = match app.gang.as_ref().filter(|_| victim.status == Status::Running) {
                Some(gang) if gang.running.total > gang.spec.min_members => return Price::Unknown,
                Some(_) if taken.iter().any(|&(_, gang)| gang == victim.app) => continue,
                gang => gang.and(victim.app),
            };
            let whole = gang.map(|app| &*self.gangs.entry(app).or_insert_with(|| WholeGang::new(state, rules, app)));
            let freed_here = freed.iter().position(|&(leaf, _)| leaf == app.queue);
            let is_borrowed = || {
                let gone = freed_here.map(|index| &freed[index].1);
                rules.is_borrowed(state, candidate.ask, &lacking(&ledger, demand), gone)
            };
            if !(rules.by_priority_alone || is_borrowed()) || whole.is_some_and(|it| !it.may_be_taken) {
                passed_over.push(candidate.ask);
                continue;
            }
            if !rules.by_priority_alone {
                let index = freed_here.unwrap_or(freed.len());
                freed.extend(freed_here.is_none().then(|| (app.queue, Totals::default())));
                match whole {
                    Some(whole) => whole.charge.iter().for_each(|(it, amount)| freed[index].1.add_one(it, amount)),
                    None => freed[index].1.add(victim.charge(), 1),
                }
            }
            add(state, &mut ledger, node, (candidate, gang), -1);
            taken.push((candidate, gang));
        }
        if !ledger.fits(demand) {
            let may_retry = in_the_way(rules, state, taken.iter().map(|&(it, _)| it), &passed_over).is_some();
            return if may_retry { Price::Unknown } else { Price::CannotBeCleared };
        }
        let needed = taken.into_iter().rev().filter(|&victim @ (_, gang)| {
            add(state, &mut ledger, node, victim, 1);
            let is_whole = gang.is_none_or(|app| state.apps[app].gang.as_ref().is_some_and(|it| it.is_whole()));
            let stays = is_whole && ledger.fits(demand);
            if !stays {
                add(state, &mut ledger, node, victim, -1);
            }
            !stays
        });
        let loss =
            |it: &Candidate, gang: Option<_>| gang.map_or(Loss::of(state, [it.ask]), |app| self.gangs[&app].loss);
        Price::Known(Cost::new(state, node, needed.map(|(it, gang)| (it, loss(it, gang)))))
    }
}

impl WholeGang {
    fn new(state: &State, rules: &Rules, app: AppId) -> Self {
        let members = || state.apps[app].asks.iter().copied().filter(|&ask| is_running(state, ask));
        let mut charge = Totals::default();
        members().for_each(|ask| charge.add(state.asks[ask].charge(), 1));
        Self { may_be_taken: members().all(|ask| rules.may_take(state, ask)), loss: Loss::of(state, members()), charge }
    }
}

/// Whether the ask runs, and no trial has removed it.
pub(super) fn is_running(state: &State, ask: AskId) -> bool {
    state.asks[ask].status == Status::Running && state.asks[ask].is(LedgerState::Allocated)
}

/// Add a victim to the copy of its node's ledger, or else all of its gang's members on that node.
fn add(state: &State, ledger: &mut Ledger, node: NodeId, (victim, gang): (&Candidate, Option<AppId>), times: i64) {
    if gang.is_none() {
        return state.add_to(ledger, victim.ask, times);
    }
    let members = state.nodes[node].work.iter().filter(|&&ask| state.asks[ask].app == gang && is_running(state, ask));
    members.for_each(|&ask| state.add_to(ledger, ask, times));
}
