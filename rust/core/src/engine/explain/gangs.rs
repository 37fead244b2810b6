//! The part of `why_pending` that is about gangs, shares and earmarks.

use crate::config::Preemption;
use crate::engine::{Blocker, Cause, Engine};
use crate::gang::MemberCounts;
use crate::placer::{FreeRoom, Group, HoldFinder, Placer};
use crate::prelude::*;
use crate::ranking::RetryOn;
use crate::transaction::Transaction;

impl Engine {
    /// The blocker of an ask that has a node and waits only for work to leave it.
    pub(crate) fn awaited_releases(&self, id: AskId) -> Option<Blocker> {
        let (state, ask) = (&self.state, &self.state.asks[id]);
        let has_preempted = self.retry_state(id).is_some_and(|retry| retry.has_preempted);
        let pipelined_on = ask.node().filter(|_| ask.is(LedgerState::Pipelined));
        let node = pipelined_on.or(ask.reserved_node.filter(|_| has_preempted))?;
        let leaving = state.work_on(node, LedgerState::Releasing);
        let (name, first) = (&state.nodes[node].name, &state.asks[*leaving.first()?].key);
        let others = if leaving.len() > 1 { format!(" and {} more", leaving.len() - 1) } else { String::new() };
        let message = format!("it waits on node {name} for the release of {first}{others} to be confirmed");
        (!state.ledger_without(node, &[LedgerState::Pipelined]).fits(&ask.demand))
            .then(|| Blocker::new(Cause::Releasing, Some(name), message))
    }

    /// Why the ask's gang cannot start, or cannot grow within its domain.
    pub(crate) fn gang_blocker(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Option<Blocker>> {
        if !self.awaits_gang(ask) && !self.keeps_to_a_domain(ask) {
            return Ok(None);
        }
        let problem = match self.group_to_explain(host, ask)? {
            Ok(group) => self.what_stops(host, &group)?,
            Err(absent) => Some((Cause::MissingMembers, describe_absent(&absent))),
        };
        let name = &self.state.app_of(ask).spec.name;
        Ok(problem.map(|(cause, problem)| Blocker::new(cause, Some(name), format!("gang {name} {problem}"))))
    }

    /// Like `group_of`, but safe during a plan, whose changes the pending queue does not have and must not be given.
    fn group_to_explain(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Result<Group, MemberCounts>> {
        if self.planning.is_drafting() {
            return self.group_in_plan(host, ask);
        }
        self.sign_app_of(host, ask)?;
        Ok(self.group_of(ask))
    }

    fn what_stops(&mut self, host: &mut dyn Host, group: &Group) -> Answer<Option<(Cause, String)>> {
        let (lead, earmarked) = (group.lead(), self.earmarked_with(group.lead()));
        let (mut trial, mut finder) = (Transaction::new(&mut self.state), HoldFinder::hypothetical());
        trial.remove_from_nodes(earmarked);
        // Spare members still have holds of their own while a running plan has evicted the rest of their gang.
        let spares: Vec<_> = group.asks().filter(|&ask| trial.asks[ask].has_earmark()).collect();
        trial.remove_from_nodes(spares);
        let mut placer = Placer::for_query(&mut self.ranker, host);
        if placer.lay_out(&mut trial, group, &mut FreeRoom)?.is_some() {
            return Ok(None);
        }
        let blocked_by_quota = placer.blocked_by_quota;
        let could_ever_fit = placer.lay_out(&mut trial, group, &mut finder)?.is_some();
        let is_filtered = placer.retry_on > RetryOn::Room;
        drop(trial);

        let state = &self.state;
        let over_max = state.over_maximum(state.asks[lead].owner(), &group.least_total(state));
        let spec = state.app_of(lead).spec.gang.as_ref().filter(|spec| !spec.topology_is_preference);
        let within =
            spec.and_then(|spec| spec.topology.as_ref()).map_or_else(String::new, |it| format!(" in one {it}"));
        let members =
            format!("{} member{}{within}", group.needed.total, if group.needed.total == 1 { "" } else { "s" });
        Ok(Some(if let Some((resource, amount)) = over_max {
            (
                Cause::GangOverMax,
                format!("can never fit: it needs {}, more than its quota", self.describe(resource, amount)),
            )
        } else if !could_ever_fit && is_filtered {
            (Cause::GangFiltered, format!("needs room for {members} at once, and too few nodes pass its filters"))
        } else if !could_ever_fit {
            (Cause::GangTooLarge, format!("can never fit: even empty, the nodes could not take {members}"))
        } else if blocked_by_quota {
            (Cause::GangQuota, format!("needs room for {members} at once, and its quota does not have it"))
        } else {
            (Cause::GangRoom, format!("needs room for {members} at once, and the nodes do not have it"))
        }))
    }

    /// The hold that a blocked ask has, and the share that keeps it from reclaiming.
    pub(crate) fn hold_and_share_blockers(&mut self, host: &mut dyn Host, id: AskId) -> Answer<Vec<Blocker>> {
        let mut blockers = Vec::new();
        if let Some(node) = self.state.asks[id].node().filter(|_| self.earmark_of(id) == Some(LedgerState::Held)) {
            let name = &self.state.nodes[node].name;
            blockers.push(Blocker::new(Cause::Held, Some(name), format!("room is held for it on node {name}")));
        }
        let reclaims = self.state.switches.preemption == Preemption::Reclaim && self.may_preempt(id);
        if reclaims && self.earmark_of(id) != Some(LedgerState::Pipelined) {
            blockers.extend(self.group_to_explain(host, id)?.ok().and_then(|group| self.share_blocker(&group)));
        }
        Ok(blockers)
    }

    fn share_blocker(&mut self, group: &Group) -> Option<Blocker> {
        let (resource, excess) = self.overdraft(group)?;
        let (leaf, by) = (&self.state.queues[self.state.leaf_of(group.lead())].path, self.describe(resource, excess));
        let message = format!("it may not reclaim: queue {leaf} would pass its share by {by}");
        Some(Blocker { shortfall: Some((resource, excess)), ..Blocker::new(Cause::Share, Some(leaf), message) })
    }
}

fn describe_absent(absent: &MemberCounts) -> String {
    let roles = absent.roles.iter().filter(|&(_, &count)| count > 0).map(|(role, count)| format!("{count} {role}"));
    let roles = roles.collect::<Vec<_>>().join(", ");
    let roles = if roles.is_empty() { roles } else { format!(" ({roles})") };
    format!("waits for {} more member(s) to be asked for{roles}", absent.total)
}
