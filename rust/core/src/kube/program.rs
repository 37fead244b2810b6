//! What a default plugin asks the engine to check and to score for one pod.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use multiversion::multiversion;
use smallvec::SmallVec;

use super::counting::{Check, Counting, Tallies};
use super::departures::Departure;
use super::pods::HostPort;
use super::rows::Rows;
use super::selectors::{Effect, NodeSelector, NodeTerm, Taint, Toleration};
use crate::nodes::NodeSet;
use crate::prelude::*;

const UNTOLERATED: &str = "node(s) had untolerated taint(s)";
const CORDONED: &str = "node(s) were unschedulable";
const PORTS_TAKEN: &str = "node(s) didn't have free ports for the requested pod ports";

const LEAST_IMAGE_BYTES: f64 = (23 << 20) as f64;
const MOST_IMAGE_BYTES_PER_CONTAINER: f64 = (1000 << 20) as f64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    /// Each with the reason to refuse a node that does not match it.
    pub required: Vec<(NodeSelector, Name)>,
    /// Each with what it adds to the raw score of a node that matches it.
    pub preferred: Vec<(NodeTerm, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    Nodes(NodeRules),
    /// The raw score is the number of `PreferNoSchedule` taints that are not tolerated.
    Taints(Vec<Toleration>),
    /// Refuses cordoned nodes.
    Cordons,
    Ports(Vec<HostPort>),
    /// One name for each container.
    Images(Vec<Name>),
    /// How many volumes each CSI driver would attach. The plugin's own filter decides on nodes that are near a limit.
    Volumes(Vec<(Name, i32)>),
    Counting(Counting),
}

/// What a program's raw scores depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scoring {
    /// Every node has the same score, which cannot change the order.
    Constant,
    /// The node's own labels and taints.
    Node,
    /// Other nodes, or their pods.
    Cluster,
}

impl Program {
    /// Whether any node could be refused.
    pub(crate) fn filters(&self, state: &State) -> bool {
        match self {
            Self::Nodes(rules) => !rules.required.is_empty(),
            Self::Taints(_) => state.kube.nodes.by_taints().next().is_some(),
            Self::Cordons => !state.kube.nodes.cordoned().is_empty(),
            Self::Ports(_) | Self::Volumes(_) => true,
            Self::Images(_) => false,
            Self::Counting(counting) => !counting.filters.is_empty(),
        }
    }

    /// `None` if it gives no scores.
    pub(crate) fn scoring(&self, state: &State) -> Option<Scoring> {
        match self {
            Self::Nodes(rules) => (!rules.preferred.is_empty()).then_some(Scoring::Node),
            Self::Taints(tolerations) => {
                let differs = state.kube.nodes.by_taints().any(|(taints, _)| untolerated(taints, tolerations) > 0);
                Some(if differs { Scoring::Node } else { Scoring::Constant })
            }
            Self::Images(images) => {
                let differs = images.iter().map(|image| image_bytes(state, image)).sum::<f64>() > LEAST_IMAGE_BYTES;
                Some(if differs { Scoring::Cluster } else { Scoring::Constant })
            }
            Self::Counting(counting) => (!counting.scores.is_empty()).then_some(Scoring::Cluster),
            Self::Cordons | Self::Ports(_) | Self::Volumes(_) => None,
        }
    }

    /// Each row's raw score. Returns false if the plugin skips.
    pub fn score(&self, state: &State, rows: Rows, scores: &mut Vec<f64>) -> bool {
        let index = &state.kube.nodes;
        let sets: SmallVec<[(Cow<NodeSet>, f64); 4]> = match self {
            Self::Counting(counting) => return counting.score(state, rows, scores),
            Self::Cordons | Self::Ports(_) | Self::Volumes(_) => return false,
            Self::Nodes(rules) => (rules.preferred.iter())
                .map(|(term, weight)| (Cow::Owned(index.matching(&state.nodes, term)), f64::from(*weight)))
                .collect(),
            Self::Taints(tolerations) => (index.by_taints())
                .map(|(taints, nodes)| (Cow::Borrowed(nodes), untolerated(taints, tolerations) as f64))
                .filter(|&(_, count)| count > 0.0)
                .collect(),
            Self::Images(images) => images
                .iter()
                .map(|image| (Cow::Owned(holders(state, image, rows)), image_bytes(state, image)))
                .collect(),
        };
        rows.sum_weights(&sets, scores);
        if let Self::Images(images) = self {
            scale_image_bytes(MOST_IMAGE_BYTES_PER_CONTAINER * images.len().max(1) as f64, scores);
        }
        true
    }

    /// The nodes that a program admits whatever runs on them, or `None` if its filter looks at pods.
    pub(crate) fn admitted_statically(&self, state: &State) -> Option<NodeSet> {
        let (index, mut nodes) = (&state.kube.nodes, state.kube.nodes.all().clone());
        match self {
            Self::Nodes(rules) => {
                rules.required.iter().for_each(|(terms, _)| nodes.keep_only(&index.matching_any(&state.nodes, terms)))
            }
            Self::Taints(tolerations) => index.keep_tolerated(tolerations, &mut nodes),
            Self::Cordons => nodes.remove_all(index.cordoned()),
            Self::Images(_) => (),
            Self::Ports(_) | Self::Volumes(_) | Self::Counting(_) => return None,
        }
        Some(nodes)
    }
}

fn untolerated(taints: &[Taint], tolerations: &[Toleration]) -> usize {
    taints.iter().filter(|it| it.effect == Effect::PreferNoSchedule && !it.is_tolerated_by(tolerations)).count()
}

/// An image's size, scaled by the share of nodes that have it.
fn image_bytes(state: &State, image: &str) -> f64 {
    let (holders, nodes) = (state.kube.nodes.holders(image), state.kube.nodes.count());
    // Where nodes disagree on a size, kube-scheduler keeps the first that it saw.
    holders.first().map_or(0.0, |&(_, size)| (size as f64 * (holders.len() as f64 / nodes as f64)).floor())
}

/// The nodes that have an image. Those outside `rows` may be left out.
fn holders(state: &State, image: &str, rows: Rows) -> NodeSet {
    let (index, all) = (&state.kube.nodes, state.kube.nodes.holders(image));
    match rows {
        _ if all.len() == index.count() => index.all().clone(),
        Rows::Nodes(few) if few.len() < all.len() / 16 => {
            few.iter().copied().filter(|&node| index.has_image(node, image)).collect()
        }
        _ => all.iter().map(|&(node, _)| node).collect(),
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn scale_image_bytes(most: f64, bytes: &mut [f64]) {
    for bytes in bytes {
        let counted = bytes.max(LEAST_IMAGE_BYTES).min(most);
        *bytes = (100.0 * (counted - LEAST_IMAGE_BYTES) / (most - LEAST_IMAGE_BYTES)).floor();
    }
}

/// A program's filter for the length of one attempt, during which trials move pods but no node changes.
#[derive(Debug)]
pub(crate) struct NodeFilter {
    program: Arc<Program>,
    admitted: OnceCell<Option<NodeSet>>,
    tallies: RefCell<Tallies>,
}

impl NodeFilter {
    pub fn new(program: Arc<Program>) -> Self {
        Self { program, admitted: OnceCell::new(), tallies: RefCell::default() }
    }

    /// Whether a node that this filter does not admit must be put to the plugin's own.
    pub fn defers(&self) -> bool {
        matches!(*self.program, Program::Volumes(_))
    }

    pub fn admitted(&self, state: &State) -> Cow<'_, NodeSet> {
        if let Some(nodes) = self.admitted_statically(state) {
            return Cow::Borrowed(nodes);
        }
        let mut nodes = state.kube.nodes.all().clone();
        match &*self.program {
            Program::Counting(counting) => nodes = self.tallies.borrow_mut().admitted(state, counting),
            Program::Ports(ports) => state
                .kube
                .pods
                .using(ports)
                .flat_map(|it| it.locations())
                .for_each(|location| nodes.set(location.node, false)),
            Program::Volumes(volumes) => {
                for (driver, new) in volumes {
                    let mut left = state.kube.nodes.volume_limits(driver).to_vec();
                    left.iter_mut()
                        .zip(state.kube.pods.volumes())
                        .for_each(|(it, &used)| *it = it.saturating_sub(used));
                    nodes.remove_all(&NodeSet::where_within(&left, i32::MIN, new - 1));
                }
            }
            _ => (),
        }
        Cow::Owned(nodes)
    }

    pub fn admits(&self, state: &State, node: NodeId) -> bool {
        match &*self.program {
            Program::Counting(_) => self.refusal(state, node).is_none(),
            Program::Ports(ports) => {
                let present = state.nodes[node].work.iter().filter(|&&ask| !state.asks[ask].is(LedgerState::Held));
                !present.filter_map(|&ask| state.kube.pods.facts_of(ask)).any(|facts| facts.uses_any(ports))
            }
            Program::Volumes(volumes) => volumes.iter().all(|(driver, new)| {
                let used = state.kube.pods.volumes().get(node.index()).unwrap_or(&0);
                state.kube.nodes.volume_limits(driver).get(node.index()).is_none_or(|&limit| used + new <= limit)
            }),
            _ => self.admitted_statically(state).is_none_or(|nodes| nodes.contains(node)),
        }
    }

    /// Whether the node is admitted, and still would be once any of its pods had been evicted.
    pub fn admits_whatever_leaves(&self, state: &State, node: NodeId) -> bool {
        let leaves_alone = |&ask: &AskId| Departure::of_victim(state, &state.asks[ask]) == Departure::ForItsNode;
        let cannot_tighten = |(_, check): &(_, Check)| match check {
            Check::Absent { .. } => true,
            // A gang's members may leave the emptiest domain too.
            Check::Skew { .. } => state.nodes[node].work.iter().all(leaves_alone),
            Check::Present { .. } => false,
        };
        self.admits(state, node)
            && !matches!(&*self.program, Program::Counting(counting) if !counting.filters.iter().all(cannot_tighten))
    }

    /// The reason to refuse a node, if any. A filter that `defers` gives none, so its plugin must be asked.
    pub fn refusal(&self, state: &State, node: NodeId) -> Option<Name> {
        match &*self.program {
            Program::Counting(counting) => self.tallies.borrow_mut().refusal_of_node(state, counting, node),
            _ if self.admits(state, node) => None,
            Program::Nodes(NodeRules { required, .. }) => {
                let ((_, last), earlier) = required.split_last()?;
                let refuses = |terms| !state.kube.nodes.matching_any(&state.nodes, terms).contains(node);
                Some(earlier.iter().find(|(terms, _)| refuses(terms)).map_or(last, |(_, reason)| reason).clone())
            }
            Program::Taints(_) => Some(Name::new_static(UNTOLERATED)),
            Program::Cordons => Some(Name::new_static(CORDONED)),
            Program::Ports(_) => Some(Name::new_static(PORTS_TAKEN)),
            Program::Images(_) | Program::Volumes(_) => None,
        }
    }

    fn admitted_statically(&self, state: &State) -> Option<&NodeSet> {
        self.admitted.get_or_init(|| self.program.admitted_statically(state)).as_ref()
    }
}
