//! Laying a group out: first in greedy passes, which nearly always settle it, and then by backtracking.

use rustc_hash::FxHashSet;

use super::{Confinement, Finder, Group, Layout, Member, Placer, Purpose, Reserving, Scope, Search, backtracking};
use crate::gang::MemberCounts;
use crate::prelude::*;
use crate::ranking::{Attempt, RetryOn};
use crate::transaction::Transaction;

/// Tight packing looks at every node for every member.
const MOST_CELLS_FOR_TIGHT_PACKING: usize = 1_000_000;

impl Placer<'_> {
    /// Places for as many members as the group needs, each within its scope. The state is left as it was.
    pub fn lay_out_within(
        &mut self,
        state: &mut State,
        group: &Group,
        confinement: &Confinement,
        finder: &mut dyn Finder,
    ) -> Answer<Option<Layout>> {
        // Work that a plan moves has been reserved already, and a lone ask has no other member to conflict with.
        let reserves_on_trial = self.purpose == Purpose::Trial
            && state.pipeline.has_reserve_hooks
            && group.members.len() > 1
            && group.asks().all(|ask| state.asks[ask].status == Status::Pending);
        if !reserves_on_trial {
            return self.find_layout(state, group, confinement, finder);
        }
        self.reserving = if finder.makes_room() { Reserving::AfterFinder } else { Reserving::InFinalChecks };
        let found = self.find_layout(state, group, confinement, finder);
        let undone = if let Ok(Some(layout)) = &found { self.discard(state, layout) } else { Ok(()) };
        self.reserving = Reserving::Never;
        self.ranker.apply_invalidations(state, self.host);
        undone.and(found)
    }

    /// Undo the `reserve` hooks that ran for a layout which will not be used.
    pub fn discard(&mut self, state: &State, layout: &[(AskId, Placement)]) -> Answer<()> {
        if self.reserving == Reserving::Never || layout.is_empty() {
            return Ok(());
        }
        self.host.unreserve(state, &layout.iter().map(|&(ask, _)| ask).collect::<Vec<_>>())
    }

    fn find_layout(
        &mut self,
        state: &mut State,
        group: &Group,
        confinement: &Confinement,
        finder: &mut dyn Finder,
    ) -> Answer<Option<Layout>> {
        let (orders, refusals) = (group.orders(state), self.refusals.len());
        let cells = group.members.len() * confinement.width(state, group.lead());
        let may_pack = orders.len() > 1 && !finder.makes_room() && cells <= MOST_CELLS_FOR_TIGHT_PACKING;
        let tries = orders.iter().map(|order| (order, false));
        for (order, tight) in tries.chain(orders.get(1).filter(|_| may_pack).map(|order| (order, true))) {
            self.tight = tight;
            let found = self.greedy_pass(state, order, &group.needed, confinement, finder);
            self.tight = false;
            if found != Ok(None) {
                return found;
            }
        }
        if group.members.len() == 1 || (self.blocked_by_quota && group.exceeds_a_quota(state)) {
            return Ok(None);
        }
        // Only the refusals of the passes are reported: the search would repeat them many times over.
        let reported = self.refusals.len();
        let found = backtracking::search(self, state, group, confinement, finder, reported > refusals);
        self.refusals.truncate(reported);
        found
    }

    /// Give each member in turn its best place, and take no choice back.
    pub(super) fn greedy_pass(
        &mut self,
        state: &mut State,
        members: &[&Member],
        needed: &MemberCounts,
        confinement: &Confinement,
        finder: &mut dyn Finder,
    ) -> Answer<Option<Layout>> {
        finder.restart();
        let mut layout = Layout::new();
        let filled = self.fill(state, members, needed, confinement, finder, &mut layout);
        self.filter_key = None;
        if filled == Ok(true) {
            return Ok(Some(layout));
        }
        filled.and(self.discard(state, &layout)).map(|()| None)
    }

    /// Given a choice of members, roles with a minimum go first, and one that finds no place is passed over.
    fn fill(
        &mut self,
        state: &mut State,
        members: &[&Member],
        needed: &MemberCounts,
        confinement: &Confinement,
        finder: &mut dyn Finder,
        layout: &mut Layout,
    ) -> Answer<bool> {
        let (mut trial, mut needed) = (Transaction::new(state), needed.clone());
        let (mut tried, mut untried, mut failed_signatures) =
            (vec![false; members.len()], members.len(), FxHashSet::default());
        let mut failed_filter_keys = FxHashSet::default();
        let passes: &[bool] = if members.len() as i64 > needed.total { &[true, false] } else { &[false] };
        for &roles_only in passes {
            for (member, tried) in members.iter().zip(&mut tried).filter(|(_, tried)| !**tried) {
                let role = trial.asks[member.ask].options.role().cloned();
                let fills_a_role = role.as_ref().is_some_and(|role| needed.roles.get(role) > Some(&0));
                let is_wanted = if roles_only { fills_a_role } else { needed.total > 0 };
                if !is_wanted || (untried as i64) < needed.total {
                    continue;
                }
                (*tried, untried) = (true, untried - 1);
                let is_ordinary = !trial.is_pinned(member.ask) && finder.only_nodes(member.ask).is_none();
                self.filter_key = match finder.makes_room() && members.len() > 1 {
                    true => member.filter_key(self, &trial, confinement)?,
                    false => None,
                };
                let signed = (member.signature.serial(), confinement.index_of(member.ask));
                let is_lost =
                    self.filter_key.as_ref().is_some_and(|filter_key| failed_filter_keys.contains(filter_key));
                if is_lost || (is_ordinary && failed_signatures.contains(&signed)) {
                    continue;
                }
                match self.place_member(&mut trial, member, confinement.scope_of(member.ask), finder)? {
                    Ok(placement) => {
                        layout.push((member.ask, placement));
                        needed.add(role.as_ref(), -1);
                    }
                    Err(retry_on) => {
                        let lacks_free_room = is_ordinary && retry_on == RetryOn::Room && !finder.makes_room();
                        failed_signatures.extend(lacks_free_room.then_some(signed));
                        failed_filter_keys.extend(self.filter_key.take());
                    }
                }
            }
            if needed.roles.values().any(|&left| left > 0) {
                return Ok(false);
            }
        }
        Ok(needed.total <= 0)
    }

    /// Find one member's place, and enter it in the trial.
    pub(super) fn place_member(
        &mut self,
        trial: &mut Transaction,
        member: &Member,
        scope: Scope,
        finder: &mut dyn Finder,
    ) -> Answer<Search> {
        let attempt = self.begin_attempt(trial, member)?;
        let mut search = finder.find(self, trial, &attempt, scope)?;
        // Room is held without `FinalChecks`, but a hold keeps its claims like any other place.
        if let Some(held) = search.as_mut().ok().filter(|it| it.ledger_state == LedgerState::Held)
            && attempt.signature.has_claims(trial)
        {
            match attempt.claims_on(trial, self.host, held.node)? {
                Ok(claims) => held.claims = claims,
                Err(reason) => {
                    self.refusals.push((member.ask, held.node, reason));
                    search = Err(RetryOn::Anything);
                }
            }
        }
        if let (Ok(Placement { node, .. }), Reserving::AfterFinder) = (&search, self.reserving)
            && let Some(reason) = self.host.reserve(trial, member.ask, &member.signature.per_plugin, *node)?
        {
            self.refusals.push((member.ask, *node, reason));
            search = Err(RetryOn::Anything);
        }
        trial.member_on_trial = None;
        match &search {
            // Filters do not count a held ask as present, but the other members will have to run beside this one.
            Ok(earmark) if earmark.ledger_state.is_earmark() => {
                trial.add_to_node(member.ask, Placement { ledger_state: LedgerState::Pipelined, ..earmark.clone() })
            }
            Ok(placement) => trial.place(member.ask, placement.clone()),
            Err(retry_on) => self.retry_on = self.retry_on.max(*retry_on),
        }
        Ok(search)
    }

    /// From now until `member_on_trial` is cleared, a plugin's fault backs this member off.
    pub(super) fn begin_attempt(&mut self, state: &mut State, member: &Member) -> Answer<Attempt> {
        self.ranker.apply_invalidations(state, self.host);
        state.member_on_trial = Some(member.ask);
        Attempt::new(state, self.host, member.ask, member.signature.clone())
    }
}
