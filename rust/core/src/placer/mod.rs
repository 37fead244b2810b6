//! Laying out one ask, or a whole gang, on trial. Starting, pipelining, preempting and holding all search this way.

mod holding;
mod scopes;

use ordered_float::OrderedFloat;
use rustc_hash::{FxHashMap, FxHashSet};

pub use holding::{Holder, expected_start};

use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::{Hold, Placement};
use crate::gang::Headcount;
use crate::host::{Answer, Host};
use crate::interner::Interned;
use crate::ranking::{Lack, Plan, Ranker, Signature};
use crate::resources::Totals;
use crate::state::State;
use crate::transaction::Transaction;

/// Tight packing looks at every node for every member.
const MOST_CELLS_FOR_TIGHT_PACKING: usize = 1_000_000;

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

    pub fn is_uniform(&self) -> bool {
        self.members.iter().all(|member| member.signature == self.members[0].signature)
    }
}

pub type Layout = Vec<(AskId, Placement)>;

/// A place that every hook has agreed to, or else what is lacking.
pub type Search = Result<Placement, Lack>;

/// The nodes that may be used; `None` is all.
pub type Scope<'a> = Option<&'a [NodeId]>;

/// How one member gets its place.
pub trait Finder {
    /// The trial has been rolled back, and another starts.
    fn restart(&mut self) {}

    fn find(&mut self, placer: &mut Placer, trial: &mut Transaction, plan: &Plan, scope: Scope) -> Answer<Search>;

    /// Whether it can use room that is not free now.
    fn makes_room(&self) -> bool {
        true
    }
}

/// Takes only what quotas and nodes have free.
pub struct FreeRoom;

impl Finder for FreeRoom {
    fn find(&mut self, placer: &mut Placer, trial: &mut Transaction, plan: &Plan, scope: Scope) -> Answer<Search> {
        if trial.excesses(plan.ask).next().is_some() {
            placer.met_quota = true;
            return Ok(Err(Lack::Room));
        }
        placer.search(trial, plan, scope)
    }

    fn makes_room(&self) -> bool {
        false
    }
}

pub struct Placer<'a> {
    pub ranker: &'a mut Ranker,
    pub host: &'a mut dyn Host,
    /// Whether what is found will be allocated at once, so that `reserve` hooks run.
    binding: bool,
    /// Where asks were before, which is tried first.
    pub hints: FxHashMap<AskId, Placement>,
    /// What the last word refused.
    pub refusals: Vec<(AskId, NodeId, Name)>,
    /// What the members that found no place lacked, and whether a quota stopped any.
    pub lack: Lack,
    pub met_quota: bool,
    /// The most members that any trial placed.
    pub most_placed: usize,
    tight: bool,
}

impl<'a> Placer<'a> {
    pub fn on_trial(ranker: &'a mut Ranker, host: &'a mut dyn Host) -> Self {
        let (hints, refusals) = Default::default();
        Self {
            ranker,
            host,
            binding: false,
            hints,
            refusals,
            lack: Lack::Room,
            met_quota: false,
            most_placed: 0,
            tight: false,
        }
    }

    /// What this one finds must be allocated.
    pub fn binding(ranker: &'a mut Ranker, host: &'a mut dyn Host) -> Self {
        Self { binding: true, ..Self::on_trial(ranker, host) }
    }

    /// A place on the ask's required node; else on its earlier or nominated node; else on the best in `scope`.
    pub fn search(&mut self, state: &State, plan: &Plan, scope: Scope) -> Answer<Search> {
        let in_scope = |node: &NodeId| scope.is_none_or(|nodes| nodes.binary_search(node).is_ok());
        if state.is_pinned(plan.ask) {
            let node = state.required_node(plan.ask).filter(in_scope);
            return node.map_or(Ok(Err(Lack::Room)), |node| self.search_node(state, plan, node));
        }
        let nominated = || state.node_for(plan.ask, state.asks[plan.ask].options.nominated_node.as_ref());
        let first = self.hints.get(&plan.ask).map(|hint| hint.node).or_else(nominated);
        let (first, mut lack) = (first.filter(|node| state.nodes[*node].is_open() && in_scope(node)), Lack::Room);
        if let Some(node) = first {
            match self.search_node(state, plan, node)? {
                Ok(placement) => return Ok(Ok(placement)),
                Err(refused) => lack = refused,
            }
        }
        let ranked = self.ranker.rank(state, self.host, plan, scope)?;
        let (mut best_first, mut tightest_first) = (ranked.nodes, Vec::new());
        if self.tight {
            tightest_first.extend(best_first.by_ref());
            tightest_first.sort_by_cached_key(|&node| slack(state, plan, node));
        }
        let mut last_word = LastWord { host: self.host, binding: self.binding, refusals: &mut self.refusals };
        for node in tightest_first.into_iter().chain(best_first).filter(|&node| Some(node) != first) {
            match last_word.on(state, plan, node, None)? {
                Ok(placement) => return Ok(Ok(placement)),
                Err(refused) => lack = refused,
            }
        }
        Ok(Err(lack.max(ranked.lack)))
    }

    /// A place on one node, whether or not it is open.
    pub fn search_node(&mut self, state: &State, plan: &Plan, node: NodeId) -> Answer<Search> {
        if !state.nodes[node].ledger.fits(&plan.signature.demand) {
            return Ok(Err(Lack::Room));
        }
        if let Some(refusal) = plan.refusal_of(state, self.host, node)? {
            return Ok(Err(refusal.lack));
        }
        let hint = self.hints.get(&plan.ask).filter(|hint| hint.node == node);
        LastWord { host: self.host, binding: self.binding, refusals: &mut self.refusals }.on(state, plan, node, hint)
    }

    /// Places for as many members as the group needs. The state is left as it was.
    pub fn lay_out(&mut self, state: &mut State, group: &Group, finder: &mut dyn Finder) -> Answer<Option<Layout>> {
        let orders = member_orders(state, group);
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
                self.most_placed = self.most_placed.max(layout.len());
                let asks: Vec<_> = layout.into_iter().map(|(ask, _)| ask).filter(|_| self.binding).collect();
                let undone = if asks.is_empty() { Ok(()) } else { self.host.unreserve(state, &asks) };
                filled.and(undone)?;
            }
        }
        Ok(None)
    }

    /// Roles with a minimum go first. A member that finds no place is passed over while enough others are left.
    fn fill(
        &mut self,
        state: &mut State,
        members: &[&Member],
        needed: &Headcount,
        scope: Scope,
        finder: &mut dyn Finder,
        layout: &mut Layout,
    ) -> Answer<bool> {
        let (mut trial, mut needed) = (Transaction::new(state), needed.clone());
        let (mut tried, mut untried, mut hopeless) = (vec![false; members.len()], members.len(), FxHashSet::default());
        for roles_only in [true, false] {
            for (member, tried) in members.iter().zip(&mut tried).filter(|(_, tried)| !**tried) {
                let role = trial.asks[member.ask].options.role.clone();
                let is_wanted = match roles_only {
                    true => role.as_ref().is_some_and(|role| needed.roles.get(role) > Some(&0)),
                    false => needed.total > 0,
                };
                if !is_wanted || (untried as i64) < needed.total {
                    continue;
                }
                (*tried, untried) = (true, untried - 1);
                let is_ordinary = !trial.is_pinned(member.ask);
                if is_ordinary && hopeless.contains(&member.signature) {
                    continue;
                }
                self.ranker.apply_invalidations(&mut trial, self.host);
                let plan = Plan::new(&trial, self.host, member.ask, member.signature.clone())?;
                match finder.find(self, &mut trial, &plan, scope)? {
                    Ok(placement) => {
                        layout.push((member.ask, placement.clone()));
                        if placement.hold.is_claim() {
                            trial.book(member.ask, placement)
                        } else {
                            trial.place(member.ask, placement)
                        }
                        needed.add(role.as_ref(), -1);
                    }
                    Err(lack) => {
                        self.lack = self.lack.max(lack);
                        hopeless.extend((is_ordinary && lack == Lack::Room).then(|| member.signature.clone()));
                    }
                }
            }
            if needed.roles.values().any(|&left| left > 0) {
                return Ok(false);
            }
        }
        Ok(needed.total <= 0)
    }
}

/// The hooks that see only the chosen node.
struct LastWord<'a> {
    host: &'a mut dyn Host,
    binding: bool,
    refusals: &'a mut Vec<(AskId, NodeId, Name)>,
}

impl LastWord<'_> {
    fn on(&mut self, state: &State, plan: &Plan, node: NodeId, hint: Option<&Placement>) -> Answer<Search> {
        let (ledger, gpu) = (&state.nodes[node].ledger, &plan.signature.demand.gpu);
        let still_fit = |hint: &&Placement| hint.devices.iter().all(|&it| ledger.devices[usize::from(it)].fits(gpu));
        let reason = match self.host.predicate(state, plan.ask, node)? {
            Some(reason) => reason,
            None => {
                let devices = match hint.filter(still_fit).filter(|hint| hint.hold != Hold::Reserved) {
                    Some(hint) => hint.devices.clone(),
                    None => plan.devices_on(state, self.host, node)?,
                };
                match if self.binding { self.host.reserve(state, plan.ask, node)? } else { None } {
                    Some(reason) => reason,
                    None => return Ok(Ok(Placement { node, devices, hold: Hold::Allocated, since: state.now })),
                }
            }
        };
        self.refusals.push((plan.ask, node, reason));
        Ok(Err(Lack::Anything))
    }
}

/// Their own order and, if they differ, also the largest first and the smallest first.
fn member_orders<'a>(state: &State, group: &'a Group) -> Vec<Vec<&'a Member>> {
    let given: Vec<_> = group.members.iter().collect();
    if group.is_uniform() && !group.members.iter().any(|member| state.is_pinned(member.ask)) {
        return vec![given];
    }
    let cluster = &state.partitions[state.partition_of(group.lead())].capacity;
    let size = |member: &Member| OrderedFloat(Totals::from(&member.signature.demand.needs).dominant_share(cluster));
    let (mut largest_first, mut smallest_first) = (given.clone(), given.clone());
    largest_first.sort_by_cached_key(|member| (!state.is_pinned(member.ask), -size(member)));
    smallest_first.sort_by_cached_key(|member| size(member));
    vec![given, largest_first, smallest_first]
}

/// How many times over the ask would fit a node.
fn slack(state: &State, plan: &Plan, node: NodeId) -> OrderedFloat<f64> {
    let times = |(resource, amount)| state.nodes.room().get(resource, node) as f64 / amount as f64;
    OrderedFloat(plan.signature.demand.needs.iter().map(times).sum())
}
