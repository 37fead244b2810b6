//! The GPUs that stand idle on the nodes that are kept for jobs that wait.

use moorage_core::arena::{NodeId, SecondaryMap};
use moorage_core::ask::LedgerState;
use moorage_core::devices::{Device, WHOLE};
use moorage_core::state::State;
use pyo3::prelude::*;

use crate::engine::Engine;

/// A running total over the nodes, in thousandths of a device.
#[pyclass(module = "moorage._core")]
pub struct IdleGpus {
    /// Whether a reservation keeps all of its node's free GPUs idle.
    whole_node: bool,
    clock: u64,
    by_node: SecondaryMap<NodeId, i64>,
    total: i64,
}

#[pymethods]
impl IdleGpus {
    #[new]
    #[pyo3(signature = (*, whole_node))]
    fn new(whole_node: bool) -> Self {
        Self { whole_node, clock: 0, by_node: SecondaryMap::default(), total: 0 }
    }

    /// Only the nodes that have changed are counted again, so every call must be given the same engine.
    fn gpu_milli(&mut self, engine: &Engine) -> PyResult<i64> {
        engine.session().read(|state| {
            for node in state.nodes.changes().since(self.clock) {
                let idle = self.on_node(state, node);
                self.total += idle - std::mem::replace(self.by_node.entry(node), idle);
            }
            self.clock = state.nodes.changes().clock();
            Ok(self.total)
        })
    }
}

impl IdleGpus {
    fn on_node(&self, state: &State, id: NodeId) -> i64 {
        let Some(node) = state.nodes.get(id) else { return 0 };
        let is_held = node.ledger.earmarks > 0 && node.work.iter().any(|&ask| state.asks[ask].is(LedgerState::Held));
        let idle = |device: &Device| WHOLE - device.used.share - if self.whole_node { 0 } else { device.free_share() };
        if is_held || !node.reservations.is_empty() { node.ledger.devices.iter().map(idle).sum() } else { 0 }
    }
}
