//! The ledger of claims, as the plugins for volumes and DRA devices use it.

use std::sync::Arc;

use moorage_core::Error;
use moorage_core::claims::{self as core, Draw};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::Engine;
use crate::errors::to_python;
use crate::views::Ask;

/// The choice for one claim, with what it draws. Asks share a claim by returning the same one from their hook.
#[pyclass(frozen, module = "moorage._core")]
pub struct Claim(pub Arc<core::Claim>);

shared_by_copies!(Claim);

fn read_draws(draws: Vec<(String, String, i128)>) -> Vec<Draw> {
    draws.into_iter().map(|(pool, item, amount)| Draw { pool: pool.into(), item: item.into(), amount }).collect()
}

fn choice_of(py: Python<'_>, claim: &core::Claim) -> Py<PyAny> {
    claim.choice.downcast_ref::<Py<PyAny>>().expect("every claim was made by `Claim::new`").clone_ref(py)
}

#[pymethods]
impl Claim {
    /// `choice` must be immutable: forks share it, and the garbage collector does not see it.
    #[new]
    fn new(choice: Py<PyAny>, key: Option<&str>, draws: Vec<(String, String, i128)>) -> Self {
        Self(Arc::new(core::Claim { key: key.map(Into::into), draws: read_draws(draws), choice: Arc::new(choice) }))
    }

    #[getter]
    fn choice(&self, py: Python<'_>) -> Py<PyAny> {
        choice_of(py, &self.0)
    }
}

#[pymethods]
impl Engine {
    /// Each pool's version, which is 0 while nothing is drawn from it. The node's answers depend on them from now on.
    fn read_pools(&self, pools: Vec<String>, id: &str) -> PyResult<Vec<u64>> {
        self.0.read(|state| {
            let node = state.nodes.find(id).ok_or_else(|| to_python(Error::not_found("node", id)))?;
            Ok(pools.iter().map(|pool| state.claims.read(pool, node)).collect())
        })
    }

    fn drawn<'py>(&self, py: Python<'py>, pool: &str) -> PyResult<Bound<'py, PyDict>> {
        let drawn = PyDict::new(py);
        self.0.read(|state| state.claims.drawn(pool).try_for_each(|(item, amount)| drawn.set_item(&**item, amount)))?;
        Ok(drawn)
    }

    fn assumed_claim(&self, key: &str) -> PyResult<Option<Claim>> {
        self.0.read(|state| Ok(state.claims.assumed(key).cloned().map(Claim)))
    }

    /// The choices for an ask's claims, or `None` unless it has been allocated.
    fn choices(&self, py: Python<'_>, key: &str) -> PyResult<Option<Vec<Py<PyAny>>>> {
        self.0.read(|state| {
            let ask = state.asks.find(key).map(|ask| &state.asks[ask]).filter(|ask| ask.is_allocated());
            let placement = ask.and_then(|ask| ask.placement.as_ref());
            Ok(placement.map(|it| it.claims.iter().map(|claim| choice_of(py, claim)).collect()))
        })
    }

    fn report_claim(
        &self,
        py: Python<'_>,
        key: &str,
        draws: Vec<(String, String, i128)>,
        settles: bool,
    ) -> PyResult<()> {
        self.0.write(py, |owned| {
            owned.engine.report_claim(&key.into(), read_draws(draws), settles);
            Ok(())
        })
    }

    /// Give a running ask the claims of `before`, a snapshot from before it was submitted again on the same node.
    fn restore_claims(&self, py: Python<'_>, before: &Ask) -> PyResult<()> {
        let Some(claims) = before.ask.placement.as_ref().map(|it| &it.claims).filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        self.0.write(py, |owned| {
            if let Some(ask) = owned.engine.state().asks.find(&before.ask.key) {
                owned.engine.restore_claims(ask, claims.clone());
            }
            Ok(())
        })
    }

    fn forget_pool(&self, py: Python<'_>, pool: &str) -> PyResult<()> {
        self.0.write(py, |owned| {
            owned.engine.forget_pool(pool);
            Ok(())
        })
    }

    fn take_nodes_with_changed_pools(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.0.write(py, |owned| Ok(owned.engine.take_nodes_with_changed_pools().into_iter().map(Into::into).collect()))
    }
}
