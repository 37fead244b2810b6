//! What clearing each node cost the last preemptor of a kind, so that the next prices only the nodes that have changed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Rules;
use super::losses::Spent;
use super::rules::PricingKey;
use super::selection::Cost;
use crate::prelude::*;
use crate::ranking::Lru;

const MAX_TABLES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct KnownCosts(Lru<PricingKey, CostTable>);

/// Costs for an ask whose filters answer alike whichever victims leave. `None` is for a node that cannot be cleared.
#[derive(Clone, Debug, Default)]
pub(super) struct CostTable {
    /// Each cost with the stamp that its node had then.
    costs: SecondaryMap<NodeId, Option<(u64, Option<Cost>)>>,
    /// What each disruption budget allowed, and the nodes whose costs depend on that.
    budgets: FxHashMap<Name, (Option<i64>, FxHashSet<NodeId>)>,
}

impl KnownCosts {
    /// The table for this preemptor, unless costs depend on more than a table can track.
    pub(super) fn table(&mut self, state: &State, rules: &Rules, ask: AskId, spent: &Spent) -> Option<&mut CostTable> {
        if !spent.is_empty() || state.pipeline.orders_victims {
            return None;
        }
        let table = self.0.entry(rules.pricing_key(state, ask), MAX_TABLES);
        table.budgets.retain(|name, (allowed, nodes)| {
            let is_unchanged = state.disruption_budgets.get(name) == allowed.as_ref();
            if !is_unchanged {
                nodes.iter().for_each(|&node| *table.costs.entry(node) = None);
            }
            is_unchanged
        });
        Some(table)
    }
}

impl CostTable {
    pub fn get(&self, state: &State, node: NodeId) -> Option<Option<Cost>> {
        let (stamp, cost) = self.costs.get(node)?.as_ref()?;
        (*stamp == state.nodes.changes().stamp(node).content).then(|| cost.clone().map(|cost| cost.at(state.now)))
    }

    /// Keep the cost, unless it could change while the node does not.
    pub fn insert(&mut self, state: &State, node: NodeId, cost: Option<Cost>) {
        let work = || state.nodes[node].work.iter().map(|&ask| &state.asks[ask]);
        // An application's other members come and go elsewhere, and young work becomes evictable as time passes.
        let is_independent = |ask: &Ask| ask.options.member_priority.is_none() && state.switches.victim_tiers.is_none();
        let is_settled = |ask: &Ask| {
            ask.app.map(|app| &state.apps[app]).zip(ask.placement.as_ref()).is_none_or(|(app, place)| {
                app.gang.is_none()
                    && (app.asks.len() == 1 || is_independent(ask))
                    && place.since + state.queues[app.queue].settings.min_runtime <= state.now
            })
        };
        // A `PricingKey` assumes that no node has more work than the largest has room for.
        let mut charged = Totals::default();
        work().for_each(|ask| charged.add(ask.charge(), 1));
        let is_overcommitted = charged.iter().any(|(it, amount)| amount > state.nodes.capacity().peak(it).into());
        if is_overcommitted || !work().all(is_settled) {
            return;
        }
        for name in work().flat_map(|ask| ask.options.disruption_budgets()) {
            let as_now = || (state.disruption_budgets.get(name).copied(), FxHashSet::default());
            self.budgets.entry(name.clone()).or_insert_with(as_now).1.insert(node);
        }
        *self.costs.entry(node) = Some((state.nodes.changes().stamp(node).content, cost));
    }
}
