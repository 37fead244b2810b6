//! The sets of nodes within which a gang is tried, one after another.

use std::collections::BTreeMap;

use super::{Confinement, Finder, Group, Layout, Placer};
use crate::prelude::*;

impl Placer<'_> {
    /// Places for as many members as the group needs. The state is left as it was.
    pub fn lay_out(&mut self, state: &mut State, group: &Group, finder: &mut dyn Finder) -> Answer<Option<Layout>> {
        for scope in of(state, group, finder.makes_room()) {
            let confinement = scope.map_or(Confinement::Anywhere, Confinement::Within);
            if let Some(layout) = self.lay_out_within(state, group, &confinement, finder)? {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }
}

/// Topology domains, each sorted by slot, and then `None` for the whole partition if the gang may spread.
///
/// The tightest domain goes first, to keep the roomy ones for larger gangs. To make room, the roomiest goes first.
fn of(state: &State, group: &Group, makes_room: bool) -> Vec<Option<Vec<NodeId>>> {
    let (app, partition) = (state.app_of(group.lead()), state.partition_of(group.lead()));
    let Some((spec, attribute)) = app.spec.gang.as_ref().and_then(|spec| Some((spec, spec.topology.as_ref()?))) else {
        return vec![None];
    };
    let domain = |node| state.topologies.domain(attribute, node);
    let running = app.asks.iter().map(|&ask| &state.asks[ask]).filter(|ask| ask.status == Status::Running);
    let settled = running.filter_map(|ask| Some((ask.arrival, ask.node()?))).min().map(|(_, node)| domain(node));

    // For each domain, how many members like the first it has room for, and its nodes.
    let (mut domains, demand) = (BTreeMap::<_, (i64, Vec<NodeId>)>::new(), &group.members[0].signature.demand);
    for (id, _) in state.nodes.iter().filter(|(_, node)| node.partition == partition) {
        if let Some(name) = domain(id).filter(|&name| settled.is_none_or(|settled| settled == Some(name))) {
            let (places, nodes) = domains.entry(name).or_default();
            *places = places.saturating_add(demand.times_within(|resource| state.nodes.room().get(resource, id)));
            nodes.push(id);
        }
    }
    let mut domains: Vec<_> = domains.into_values().collect();
    if !makes_room && group.is_uniform(state) {
        domains.retain(|&(places, _)| places >= group.needed.total);
    }
    domains.sort_by_key(|&(places, _)| if makes_room { -places } else { places });
    domains.into_iter().map(|(_, nodes)| Some(nodes)).chain(spec.topology_is_preference.then_some(None)).collect()
}
