//! Laying out one ask, or a whole gang, on trial. Starting, pipelining, preempting and holding all search this way.

mod group;
mod holds;
mod places;
mod scopes;

use ordered_float::OrderedFloat;
use rustc_hash::{FxHashMap, FxHashSet};

pub use group::{FilterKey, Group, Member};
pub use holds::{HoldFinder, expected_start, held_room_is_free};
pub use places::{Places, add_up_to};

use crate::gang::MemberCounts;
use crate::prelude::*;
use crate::ranking::{Attempt, Ranker, RetryOn};
use crate::transaction::Transaction;

/// Tight packing looks at every node for every member.
const MOST_CELLS_FOR_TIGHT_PACKING: usize = 1_000_000;

pub type Layout = Vec<(AskId, Placement)>;

/// A placement that every hook has agreed to, or else what would have to change.
pub type Search = Result<Placement, RetryOn>;

/// The nodes that may be used; `None` is all.
pub type Scope<'a> = Option<&'a [NodeId]>;

/// How one member gets its place.
pub trait Finder {
    /// The trial has been rolled back, and another starts.
    fn restart(&mut self) {}

    fn find(&mut self, placer: &mut Placer, trial: &mut Transaction, attempt: &Attempt, scope: Scope)
    -> Answer<Search>;

    /// Whether this finder can use room that is not free now.
    fn makes_room(&self) -> bool {
        true
    }
}

/// Takes only what quotas and nodes have free.
pub struct FreeRoom;

impl Finder for FreeRoom {
    fn find(
        &mut self,
        placer: &mut Placer,
        trial: &mut Transaction,
        attempt: &Attempt,
        scope: Scope,
    ) -> Answer<Search> {
        if trial.first_excess(attempt.ask).is_some() {
            placer.blocked_by_quota = true;
            return Ok(Err(RetryOn::Room));
        }
        placer.search(trial, attempt, scope)
    }

    fn makes_room(&self) -> bool {
        false
    }
}

pub struct Placer<'a> {
    pub ranker: &'a mut Ranker,
    pub host: &'a mut dyn Host,
    /// Whether what is found will be allocated at once, so that `reserve` hooks run.
    runs_reserve: bool,
    excluded: &'a [NodeId],
    /// An earlier placement for each ask, which is tried first.
    pub hints: FxHashMap<AskId, Placement>,
    /// The nodes that `FinalChecks` refused.
    pub refusals: Vec<(AskId, NodeId, Name)>,
    /// What would have to change for the members that found no node, and whether a quota stopped any.
    pub retry_on: RetryOn,
    pub blocked_by_quota: bool,
    /// The key of the member that room is being made for.
    pub filter_key: Option<FilterKey>,
    /// Choose the node that a member fits most tightly, in place of the best.
    tight: bool,
}

impl<'a> Placer<'a> {
    /// A placer whose result is only a plan: it runs no `reserve` hook, and never uses the excluded nodes.
    pub fn on_trial(ranker: &'a mut Ranker, host: &'a mut dyn Host, excluded: &'a [NodeId]) -> Self {
        let (hints, refusals) = Default::default();
        Self {
            ranker,
            host,
            runs_reserve: false,
            excluded,
            hints,
            refusals,
            retry_on: RetryOn::Room,
            blocked_by_quota: false,
            filter_key: None,
            tight: false,
        }
    }

    /// A placer that runs `reserve` hooks, so its result must be allocated.
    pub fn for_allocation(ranker: &'a mut Ranker, host: &'a mut dyn Host) -> Self {
        Self { runs_reserve: true, ..Self::on_trial(ranker, host, &[]) }
    }

    /// The nodes that the ask might use, however full they are.
    pub fn usable_nodes(&self, state: &State, attempt: &Attempt, scope: Scope) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        match scope {
            _ if state.is_pinned(attempt.ask) => nodes.extend(state.required_node(attempt.ask)),
            Some(scope) => nodes.extend(scope.iter().filter(|&&node| state.nodes[node].is_open())),
            None => state.nodes.open(attempt.signature.partition).append_to(&mut nodes),
        }
        if scope.is_some() || !self.excluded.is_empty() {
            nodes.retain(|&node| self.may_use(node, scope));
        }
        nodes
    }

    pub fn objection(&mut self, state: &State, attempt: &Attempt, node: NodeId) -> Answer<Option<RetryOn>> {
        self.ranker.objection(state, self.host, attempt, node)
    }

    pub fn may_use(&self, node: NodeId, scope: Scope) -> bool {
        scope.is_none_or(|nodes| nodes.binary_search(&node).is_ok()) && !self.excluded.contains(&node)
    }

    /// A place on the ask's required node; else on its earlier or nominated node; else on the best in `scope`.
    pub fn search(&mut self, state: &State, attempt: &Attempt, scope: Scope) -> Answer<Search> {
        if state.is_pinned(attempt.ask) {
            let node = state.required_node(attempt.ask).filter(|&node| self.may_use(node, scope));
            return node.map_or(Ok(Err(RetryOn::Room)), |node| self.search_node(state, attempt, node));
        }
        let first = self.hints.get(&attempt.ask).map(|hint| hint.node).or_else(|| state.nominated_node(attempt.ask));
        let first = first.filter(|&node| state.nodes[node].is_open() && self.may_use(node, scope));
        let mut retry_on = RetryOn::Room;
        if let Some(node) = first {
            match self.search_node(state, attempt, node)? {
                Ok(placement) => return Ok(Ok(placement)),
                Err(refused) => retry_on = refused,
            }
        }
        let mut ranked = self.ranker.rank(state, self.host, attempt, scope)?;
        let mut tightest_first = Vec::new();
        if self.tight {
            tightest_first.extend(ranked.nodes.by_ref());
            tightest_first.sort_by_cached_key(|&node| slack(state, attempt, node));
            tightest_first.reverse();
        }
        let mut final_checks =
            FinalChecks { host: self.host, runs_reserve: self.runs_reserve, refusals: &mut self.refusals };
        while let Some(node) = tightest_first.pop().or_else(|| ranked.nodes.next()) {
            if Some(node) != first && !self.excluded.contains(&node) {
                match final_checks.on(state, attempt, node, None)? {
                    Err(refused) => retry_on = refused,
                    placed => return Ok(placed),
                }
            }
        }
        Ok(Err(retry_on.max(ranked.retry_on)))
    }

    /// A place on one node, whether or not it is open.
    pub fn search_node(&mut self, state: &State, attempt: &Attempt, node: NodeId) -> Answer<Search> {
        if !state.nodes[node].ledger.fits(&attempt.signature.demand) {
            return Ok(Err(RetryOn::Room));
        }
        if let Some(refusal) = attempt.refusal_of(state, self.host, node)? {
            return Ok(Err(refusal.retry_on));
        }
        let hint = self.hints.get(&attempt.ask).filter(|hint| hint.node == node);
        FinalChecks { host: self.host, runs_reserve: self.runs_reserve, refusals: &mut self.refusals }
            .on(state, attempt, node, hint)
    }

    /// Places for as many members as the group needs. The state is left as it was.
    pub fn lay_out(&mut self, state: &mut State, group: &Group, finder: &mut dyn Finder) -> Answer<Option<Layout>> {
        let orders = group.orders(state);
        for scope in scopes::of(state, group, finder.makes_room()) {
            let cells = group.members.len() * scope.as_ref().map_or(state.nodes.slots(), Vec::len);
            let may_pack = orders.len() > 1 && !finder.makes_room() && cells <= MOST_CELLS_FOR_TIGHT_PACKING;
            let tries = orders.iter().map(|order| (order, false));
            for (order, tight) in tries.chain(orders.get(1).filter(|_| may_pack).map(|order| (order, true))) {
                self.tight = tight;
                finder.restart();
                let mut layout = Layout::new();
                let filled = self.fill(state, order, &group.needed, scope.as_deref(), finder, &mut layout);
                self.tight = false;
                if filled == Ok(true) {
                    return Ok(Some(layout));
                }
                let asks: Vec<_> = layout.into_iter().map(|(ask, _)| ask).filter(|_| self.runs_reserve).collect();
                let undone = if asks.is_empty() { Ok(()) } else { self.host.unreserve(state, &asks) };
                filled.and(undone)?;
            }
        }
        Ok(None)
    }

    /// Given a choice of members, roles with a minimum go first, and one that finds no place is passed over.
    fn fill(
        &mut self,
        state: &mut State,
        members: &[&Member],
        needed: &MemberCounts,
        scope: Scope,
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
                let is_ordinary = !trial.is_pinned(member.ask);
                self.filter_key =
                    if finder.makes_room() && members.len() > 1 { member.filter_key(self, &trial)? } else { None };
                let is_lost =
                    self.filter_key.as_ref().is_some_and(|filter_key| failed_filter_keys.contains(filter_key));
                if is_lost || (is_ordinary && failed_signatures.contains(&member.signature)) {
                    continue;
                }
                match self.place_member(&mut trial, member, scope, finder)? {
                    Ok(placement) => {
                        layout.push((member.ask, placement));
                        needed.add(role.as_ref(), -1);
                    }
                    Err(retry_on) => {
                        self.retry_on = self.retry_on.max(retry_on);
                        let lacks_free_room = is_ordinary && retry_on == RetryOn::Room && !finder.makes_room();
                        failed_signatures.extend(lacks_free_room.then(|| member.signature.clone()));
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

    fn place_member(
        &mut self,
        trial: &mut Transaction,
        member: &Member,
        scope: Scope,
        finder: &mut dyn Finder,
    ) -> Answer<Search> {
        self.ranker.apply_invalidations(trial, self.host);
        trial.member_on_trial = Some(member.ask);
        let attempt = Attempt::new(trial, self.host, member.ask, member.signature.clone())?;
        let mut search = finder.find(self, trial, &attempt, scope)?;
        // Room is held without `FinalChecks`, but a hold keeps its claims like any other place.
        if let Some(held) = search.as_mut().ok().filter(|it| it.ledger_state == LedgerState::Held)
            && attempt.has_claims(trial)
        {
            match attempt.claims_on(trial, self.host, held.node)? {
                Ok(claims) => held.claims = claims,
                Err(_) => search = Err(RetryOn::Anything),
            }
        }
        trial.member_on_trial = None;
        match &search {
            Ok(earmark) if earmark.ledger_state.is_earmark() => trial.add_to_node(member.ask, earmark.clone()),
            Ok(placement) => trial.place(member.ask, placement.clone()),
            Err(_) => (),
        }
        Ok(search)
    }
}

/// The predicate, the choice of claims and devices, and `reserve` hooks, which run only for the chosen node.
struct FinalChecks<'a> {
    host: &'a mut dyn Host,
    runs_reserve: bool,
    refusals: &'a mut Vec<(AskId, NodeId, Name)>,
}

impl FinalChecks<'_> {
    #[inline(always)]
    fn on(&mut self, state: &State, attempt: &Attempt, node: NodeId, hint: Option<&Placement>) -> Answer<Search> {
        let (ledger, gpu) = (&state.nodes[node].ledger, &attempt.signature.demand.gpu);
        let still_fit = |hint: &&Placement| hint.devices.iter().all(|&it| ledger.devices[usize::from(it)].fits(gpu));
        let claims = match self.host.predicate(state, attempt.ask, node)? {
            None => attempt.claims_on(state, self.host, node)?,
            Some(reason) => Err(reason),
        };
        let mut refusal = claims.as_ref().err().cloned();
        if let Ok(claims) = claims {
            let devices = match hint.filter(still_fit).filter(|hint| hint.ledger_state != LedgerState::Held) {
                Some(hint) => hint.devices.clone(),
                None => attempt.devices_on(state, self.host, node)?,
            };
            refusal = if self.runs_reserve {
                self.host.reserve(state, attempt.ask, &attempt.signature.per_plugin, node)?
            } else {
                None
            };
            if refusal.is_none() {
                let ledger_state = LedgerState::Allocated;
                return Ok(Ok(Placement { node, devices, claims, ledger_state, since: state.now }));
            }
        }
        self.refusals.extend(refusal.map(|reason| (attempt.ask, node, reason)));
        Ok(Err(RetryOn::Anything))
    }
}

/// How many times over the ask would fit a node.
fn slack(state: &State, attempt: &Attempt, node: NodeId) -> OrderedFloat<f64> {
    let times = |(resource, amount)| state.nodes.room().get(resource, node) as f64 / amount as f64;
    OrderedFloat(attempt.signature.demand.needs.iter().map(times).sum())
}
