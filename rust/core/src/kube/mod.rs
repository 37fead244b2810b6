//! The native half of kube-scheduler's default plugins.
//!
//! `Index` knows the labels of all pods and nodes. A plugin signs a pod with a `Program`, which says what to check and
//! to score, and a ranking runs that against the index in place of the plugin's hooks.

mod affinity;
mod counting;
mod departures;
mod nodes;
mod pods;
mod program;
mod rows;
mod rules;
mod selectors;
mod spread;

pub use counting::{Counting, Tallies};
pub(crate) use departures::{Departure, Moves};
pub use nodes::NodeFacts;
pub use pods::{HostPort, PodFacts, Term};
pub(crate) use program::{NodeFilter, Scoring};
pub use program::{NodeRules, Program};
pub use rows::Rows;
pub(crate) use rows::extremes;
pub(crate) use rules::{Relation, Rule};
pub use selectors::{
    Effect, Labels, NodeSelector, NodeTerm, Operator, PodSelector, Requirement, Selector, Taint, Toleration,
};
pub use spread::{Constraint, SpreadPod};

/// Empty unless the host describes its asks and nodes.
#[derive(Clone, Debug, Default)]
pub struct Index {
    pub pods: pods::PodIndex,
    pub nodes: nodes::NodeIndex,
}
