//! The Python side of `moorage_core::kube`.

mod program;
pub mod read;

use moorage_core::Engine;
use moorage_core::arena::{AskId, NodeId};
use pyo3::prelude::*;

pub use program::Program;

use crate::views::Views;

/// Enter an ask in the index of pods, if its `data` is a pod.
pub fn describe_ask(py: Python<'_>, engine: &mut Engine, ask: AskId, data: Option<&Py<PyAny>>) -> PyResult<()> {
    if let Some(facts) = data.map(|data| read::pod_facts(data.bind(py))).transpose()?.flatten() {
        let placement = engine.state().asks[ask].placement.clone();
        engine.kube_mut().pods.describe(ask, placement.as_ref(), facts);
    }
    Ok(())
}

/// Enter these nodes in the index, each as its `data` describes it.
pub fn describe_nodes(py: Python<'_>, engine: &mut Engine, views: &Views, nodes: &[NodeId]) -> PyResult<()> {
    // Every node gets an entry even if some `data` cannot be read, because a program looks at all slots.
    let describe = |&node: &NodeId| {
        let facts = views.data_of_node(node).map(|data| read::node_facts(data.bind(py))).transpose();
        let (facts, outcome) = facts.map_or_else(|error| (None, Err(error)), |facts| (facts, Ok(())));
        let name = engine.state().nodes[node].name.clone();
        engine.kube_mut().nodes.describe(node, &name, facts.unwrap_or_default());
        outcome
    };
    let outcomes: Vec<_> = nodes.iter().map(describe).collect();
    outcomes.into_iter().collect()
}

/// Fill the index with all that the engine already has.
pub fn describe_all(py: Python<'_>, engine: &mut Engine, views: &Views) -> PyResult<()> {
    describe_nodes(py, engine, views, &engine.state().nodes.in_order())?;
    engine
        .state()
        .asks
        .ids()
        .into_iter()
        .try_for_each(|ask| describe_ask(py, engine, ask, views.data_of(py, ask).as_ref()))
}
