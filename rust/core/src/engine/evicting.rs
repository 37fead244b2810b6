//! Evictions under `priority` and `reclaim`, and those that a plugin names.

use super::Engine;
use super::cycle::AttemptResult;
use super::timers::Timer;
use crate::Name;
use crate::arena::{AskId, NodeId};
use crate::ask::{LedgerState, Status};
use crate::config::Reservations;
use crate::host::{Answer, Call, Host};
use crate::placer::{Group, Layout, Placer};
use crate::preemption::{self, PreemptionPlan, Rules};
use crate::ranking::RetryOn;
use crate::resources::{ResourceId, Totals};
use crate::state::Quota;
use crate::transaction::Transaction;

impl Engine {
    /// `allowed` is how many more evictions the budget can bear; `None` forgets it.
    pub fn set_disruption_budget(&mut self, name: Name, allowed: Option<i64>) {
        match allowed {
            Some(allowed) => self.state.disruption_budgets.insert(name, allowed),
            None => self.state.disruption_budgets.remove(&name),
        };
    }

    pub(super) fn has_post_filter(&self, ask: AskId) -> bool {
        self.state.pipeline.profile(self.state.asks[ask].profile).post_filters
    }

    /// A resource in which the group would take its leaf past what that is entitled to, and by how much.
    pub(super) fn overdraft(&self, rules: &Rules, group: &Group) -> Option<(ResourceId, i128)> {
        let (state, lead, mut yielding) = (&self.state, group.lead(), Totals::default());
        if state.queues[state.leaf_of(lead)].earmarked.iter().next().is_some() {
            let is_held_here = |&ask: &AskId| {
                state.asks[ask].ledger_state() == Some(LedgerState::Held) && state.leaf_of(ask) == state.leaf_of(lead)
            };
            let neighbours = self.earmarks.all().flatten().copied().filter(is_held_here);
            neighbours.for_each(|ask| yielding.add(state.asks[ask].charge(), 1));
        }
        rules.overdraft(state, &group.least_total(state), &yielding)
    }

    fn rules_for(&self, group: &Group) -> Rules {
        let mut rules = Rules::new(&self.state, group);
        if !rules.by_priority_alone && self.overdraft(&rules, group).is_none() {
            rules.find_borrowers(&self.state, self.protected_from_reclaim.iter().copied());
        }
        rules
    }

    /// The asks whose claims are not in a preemptor's way: its own, and those that it displaces.
    fn yielding_to(&self, rules: &Rules, lead: AskId) -> impl Iterator<Item = AskId> {
        let own = self.earmarked_with(lead).first().copied();
        let yields =
            move |asks: &&[AskId]| Some(asks[0]) == own || asks.iter().all(|&ask| rules.displaces(&self.state, ask));
        self.earmarks.all().filter(yields).flatten().copied()
    }

    /// What `priority` or `reclaim` would evict for this group, or else what it lacks. It evicts nothing.
    pub(super) fn plan_eviction(
        &mut self,
        host: &mut dyn Host,
        group: &Group,
    ) -> Answer<Result<PreemptionPlan, RetryOn>> {
        let (lead, rules) = (group.lead(), self.rules_for(group));
        let outranks_a_claim = || self.earmarks.all().any(|asks| rules.displaces(&self.state, asks[0]));
        if !(rules.anyone_is_exposed(&self.state) || (rules.by_priority_alone && outranks_a_claim())) {
            return Ok(Err(RetryOn::Room));
        }
        let (yielding, excluded_nodes): (Vec<_>, _) =
            (self.yielding_to(&rules, lead).collect(), self.excluded_nodes(lead));
        let waits_for_leaving = !rules.by_priority_alone || self.state.switches.reservations == Reservations::Hold;
        let leaving = self.state.leaving_from(self.state.nodes.releasing().iter().filter(|_| waits_for_leaving));

        let mut trial = Transaction::new(&mut self.state);
        trial.remove_from_nodes(yielding);
        trial.remove_all(leaving);
        let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded_nodes);
        let plan = preemption::propose(&mut placer, &mut trial, group, &rules)?;
        let retry_on = placer.retry_on;
        drop(trial);

        if let Some(time) = rules.next_eligible_at()
            && self.timers.due(Timer::Victims).is_none_or(|due| time < due)
        {
            self.timers.set(Timer::Victims, time);
        }
        Ok(plan.filter(|it| !it.victims.is_empty() || self.waits_on_others(&it.layout)).ok_or(retry_on))
    }

    /// If not, and there is no victim either, the layout is free now and it was a `reserve` hook that refused.
    fn waits_on_others(&self, layout: &Layout) -> bool {
        let own = self.earmarked_with(layout[0].0);
        let is_contested = |node: NodeId| {
            let is_passing =
                |ledger_state: LedgerState| ledger_state == LedgerState::Releasing || ledger_state.is_earmark();
            let mut work = self.state.nodes[node].work.iter();
            work.any(|ask| self.state.asks[*ask].ledger_state().is_some_and(is_passing) && !own.contains(ask))
        };
        layout.iter().any(|(_, place)| is_contested(place.node)) || !self.quotas_too_tight_for(layout).is_empty()
    }

    fn quotas_too_tight_for(&self, layout: &Layout) -> Vec<Quota> {
        let (state, mut total) = (&self.state, Totals::default());
        layout.iter().for_each(|&(ask, _)| total.add(state.asks[ask].charge(), 1));
        let is_short = |quota, (resource, amount)| state.headroom(quota, resource).is_some_and(|left| left < amount);
        let quotas = state.quotas(state.asks[layout[0].0].owner());
        quotas.filter(|&quota| total.iter().any(|wanted| is_short(quota, wanted))).collect()
    }

    pub(super) fn ask_post_filters(&mut self, host: &mut dyn Host, group: &Group) -> Answer<Option<PreemptionPlan>> {
        let (ask, pipeline) = (group.lead(), &self.state.pipeline);
        let mut plugins = pipeline.profile(self.state.asks[ask].profile).plugins.clone();
        plugins.retain(|plugin| pipeline.plugin(*plugin).hooks.post_filter);
        for plugin in plugins {
            let mut victims = host.post_filter(Call { state: &self.state, plugin, ask })?;
            victims.retain(|&victim| self.state.asks[victim].app != self.state.asks[ask].app || !self.is_member(ask));
            if victims.is_empty() {
                continue;
            }
            let (earmarked, excluded_nodes) = (self.earmarked_with(ask), self.excluded_nodes(ask));
            let mut trial = Transaction::new(&mut self.state);
            trial.remove_from_nodes(earmarked);
            let mut placer = Placer::on_trial(&mut self.ranker, host, &excluded_nodes);
            let plan = preemption::refine(&mut placer, &mut trial, group, &victims)?;
            if let Some(plan) = plan.filter(|plan| !plan.victims.is_empty()) {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    /// Release the victims, and promise their room to the group.
    pub(super) fn apply_preemption(
        &mut self,
        group: &Group,
        PreemptionPlan { mut victims, layout }: PreemptionPlan,
    ) -> AttemptResult {
        let (lead, rules) = (layout[0].0, self.rules_for(group));
        self.displace_claims(&rules, &layout);
        victims.retain(|&victim| self.state.asks[victim].status == Status::Running);

        let mut reclaimed = victims.iter().filter(|&&victim| rules.is_reclaimed(&self.state, victim));
        if reclaimed.any(|&victim| self.state.app_of(lead).was_evicted || rules.is_disputed(&self.state, victim)) {
            self.protected_from_reclaim.extend(layout.iter().map(|&(ask, _)| ask));
        }
        for victim in victims {
            let app = self.state.asks[victim].owner();
            self.state.apps[app].was_evicted = true;
            self.evict(victim, lead);
        }
        self.earmark(layout, LedgerState::Pipelined)
    }

    /// End the claims that give way on the layout's nodes, and those that use a quota which it also needs.
    fn displace_claims(&mut self, rules: &Rules, layout: &Layout) {
        let (state, lead, tight) = (&self.state, layout[0].0, self.quotas_too_tight_for(layout));
        let is_in_the_way = |&ask: &AskId| {
            layout.iter().any(|(_, place)| state.asks[ask].node() == Some(place.node))
                || state.quotas(state.asks[ask].owner()).any(|quota| tight.contains(&quota))
        };
        for ask in self.yielding_to(rules, lead).filter(is_in_the_way).collect::<Vec<_>>() {
            self.drop_earmark(ask);
        }
    }
}
