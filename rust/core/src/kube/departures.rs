//! Which nodes a program might admit once some pods have left, found without a trial on each node.

use super::counting::{Check, Tallies};
use super::pods::Class;
use super::program::Program;
use super::rows::look_up;
use crate::nodes::NodeSet;
use crate::prelude::*;

/// Whether a pod might leave for the sake of a pending one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    Never,
    /// Only if the pending pod goes to its node.
    ForItsNode,
    Possible,
}

impl Departure {
    /// A member of a gang may also leave with a victim on another node.
    pub fn of_victim(state: &State, victim: &Ask) -> Self {
        if victim.app.is_some_and(|app| state.apps[app].gang.is_some()) { Self::Possible } else { Self::ForItsNode }
    }
}

/// A version of some pod classes. It changes whenever one of their pods comes to a node or leaves one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moves {
    latest: u64,
    classes: usize,
}

impl Moves {
    fn add(&mut self, class: &Class) {
        (self.latest, self.classes) = (self.latest.max(class.moved_at), self.classes + usize::from(class.moved_at > 0));
    }
}

impl Program {
    /// Add the moves of the pods that `keep_possible` looks at. Returns false if it looks at none.
    pub(crate) fn add_moves(&self, state: &State, moves: &mut Moves) -> bool {
        match self {
            Self::Ports(ports) => state.kube.pods.using(ports).for_each(|class| moves.add(class)),
            Self::Counting(counting) => {
                let sources = counting.filters.iter().flat_map(|(counter, _)| &counter.sources);
                sources.flat_map(|(source, _)| source.classes(&state.kube.pods)).for_each(|class| moves.add(class));
            }
            _ => return false,
        }
        true
    }

    /// Remove from `nodes` those that this program is sure to refuse, whichever of the pods that it counts leave.
    pub(crate) fn keep_possible(&self, state: &State, departure: &dyn Fn(AskId) -> Departure, nodes: &mut NodeSet) {
        let (pods, index) = (&state.kube.pods, &state.kube.nodes);
        if let Self::Ports(ports) = self {
            let staying =
                pods.using(ports).flat_map(Class::located).filter(|&(ask, _)| departure(ask) == Departure::Never);
            return staying.for_each(|(_, location)| nodes.set(location.node, false));
        }
        let Self::Counting(counting) = self else { return };
        let mut tallies = Tallies::default();
        for ((counter, check), (tally, most)) in counting.filters.iter().zip(tallies.with_limits(state, counting)) {
            let (domains, mut counts) = (index.domains(&counter.key), tally.counts.clone());
            // Departures only lower the counts, and with them the highest that a check admits.
            if let Check::Present { matches_itself } = *check {
                nodes.keep_only(&NodeSet::where_within(&look_up(&counts, &domains), i32::from(!matches_itself), most));
                continue;
            }
            let mut for_own_node = Vec::new();
            for (ask, location) in counter.sources.iter().flat_map(|(it, _)| it.classes(pods)).flat_map(Class::located)
            {
                match tally.domain_of(counter, &domains, location).map(|domain| (domain, departure(ask))) {
                    Some((domain, Departure::Possible)) => counts[domain] -= 1,
                    Some((_, Departure::ForItsNode)) => for_own_node.push(location.node),
                    _ => (),
                }
            }
            let mut by_slot = look_up(&counts, &domains);
            for_own_node.into_iter().for_each(|node| by_slot[node.index()] -= 1);
            nodes.keep_only(&NodeSet::where_within(&by_slot, 0, most));
        }
    }
}
