//! The part of `why_pending` that is about gangs, shares, and room that is promised.

use super::Engine;
use super::explain::{Blocker, BlockerKind};
use super::remedies::least_total;
use crate::arena::AskId;
use crate::ask::Hold;
use crate::config::{Preemption, Reservations};
use crate::host::{Answer, Host};
use crate::placer::{FreeRoom, Holder, Placer};
use crate::preemption::Rules;
use crate::transaction::Transaction;

impl Engine {
    /// For an ask that has its place, and waits only for work to leave it.
    pub(super) fn awaited_releases(&self, id: AskId) -> Option<Blocker> {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let has_preempted = self.history(id).is_some_and(|history| history.has_preempted);
        let node =
            ask.node().filter(|_| ask.hold() == Some(Hold::Pipelined)).or(ask.reservation.filter(|_| has_preempted))?;
        let leaving = state.work_on(node, Hold::Releasing);
        let (name, first) = (&state.nodes[node].name, &state.asks[*leaving.first()?].key);
        let others = if leaving.len() > 1 { format!(" and {} more", leaving.len() - 1) } else { String::new() };
        let message = format!("it waits on node {name} for the release of {first}{others} to be confirmed");
        (!state.ledger_without(node, &[Hold::Pipelined]).fits(&ask.demand))
            .then(|| Blocker::new(BlockerKind::Nodes, Some(name), message))
    }

    /// Why the ask's gang cannot start, or cannot grow within its domain.
    pub(super) fn gang_blocker(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Option<Blocker>> {
        let app = self.state.app_of(ask);
        let Some(spec) = app.spec.gang.clone().filter(|spec| self.awaits_gang(ask) || spec.topology.is_some()) else {
            return Ok(None);
        };
        let name = app.spec.name.clone();
        let blocker =
            |message: String| Some(Blocker::new(BlockerKind::Gang, Some(&name), format!("gang {name} {message}")));
        self.sign_app_of(host, ask)?;
        let group = match self.group_of(ask) {
            Ok(group) => group,
            Err(absent) => {
                let roles: Vec<_> =
                    absent.roles.iter().filter(|it| *it.1 > 0).map(|(role, n)| format!("{n} {role}")).collect();
                let roles = if roles.is_empty() { String::new() } else { format!(" ({})", roles.join(", ")) };
                return Ok(blocker(format!("waits for {} more member(s) to be asked for{roles}", absent.total)));
            }
        };
        let (needed, allowed, claimed) = (group.needed.total, self.holdable_nodes(ask), self.claimed_with(ask));
        let holds = self.state.switches.reservations == Reservations::Hold;
        let mut trial = Transaction::new(&mut self.state);
        claimed.into_iter().for_each(|ask| drop(trial.lift(ask)));
        let mut placer = Placer::on_trial(&mut self.ranker, host);
        if placer.lay_out(&mut trial, &group, &mut FreeRoom)?.is_some() {
            return Ok(None);
        }
        let (met_quota, mut holder) = (placer.met_quota, Holder::new(&[], usize::MAX, true));
        let could_ever_fit = placer.lay_out(&mut trial, &group, &mut holder)?.is_some();
        let total = least_total(&trial, &group);
        let over_max = trial.budgets(trial.asks[ask].owner()).find_map(|budget| {
            total.iter().find(|&(it, amount)| trial.maximum(budget, it).is_some_and(|maximum| amount > maximum))
        });
        drop(trial);
        let within = spec
            .topology
            .filter(|_| !spec.topology_is_preference)
            .map_or_else(String::new, |it| format!(" in one {it}"));
        Ok(blocker(match over_max {
            Some((resource, amount)) => {
                format!("can never fit: it needs {}, more than its quota", self.describe(resource, amount))
            }
            None if !could_ever_fit => {
                format!("can never fit: even empty, the nodes could not take {needed} members{within}")
            }
            None if met_quota => {
                format!("needs {needed} members to start together, and its quota has no room for all of them")
            }
            None if holds && holder.nodes_used() > allowed => format!(
                "needs room for {needed} members{within} at once; that takes {} nodes, and room is held on at most {allowed}",
                holder.nodes_used()
            ),
            None => format!("needs room for {needed} members{within} at once, and the nodes do not have it"),
        }))
    }

    /// What is being done for a blocked ask, or why it may not reclaim.
    pub(super) fn remedy_blockers(&self, id: AskId) -> Vec<Blocker> {
        let (state, ask, mut blockers) = (&self.state, &self.state.asks[id], Vec::new());
        if let Some(node) =
            ask.node().filter(|_| ask.hold() == Some(Hold::Reserved)).map(|node| &state.nodes[node].name)
        {
            blockers.push(Blocker::new(BlockerKind::Nodes, Some(node), format!("room is held for it on node {node}")));
        }
        if state.switches.preemption == Preemption::Reclaim && self.may_preempt(id) && self.claim_of(id).is_none() {
            let total = self.group_of(id).map_or_else(|_| ask.charge().into(), |group| least_total(state, &group));
            let leaf = &state.queues[state.leaf_of(id)].path;
            blockers.extend(Rules::new(state, id, &total).overdraft(state, &total).map(|(resource, excess)| {
                let message = format!(
                    "it may not reclaim: queue {leaf} would pass its share by {}",
                    self.describe(resource, excess)
                );
                Blocker { shortfall: Some((resource, excess)), ..Blocker::new(BlockerKind::Share, Some(leaf), message) }
            }));
        }
        blockers
    }
}
