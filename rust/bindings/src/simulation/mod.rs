//! The parts of `moorage.sim` that run for each member of a job: sorting decisions, and measuring what is allocated.

mod fragmentation;
mod gauge;
mod idle;
mod meter;

use moorage_core::Name;
use moorage_core::output::Outcome;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

pub use idle::IdleGpus;
pub use meter::Meter;

use crate::views::Decision;

/// The allocations by application, and the rejections and the releases that need confirming. Both keep their order.
#[pyfunction]
pub fn sort_decisions<'py>(decisions: &Bound<'py, PyList>) -> PyResult<(Bound<'py, PyDict>, Bound<'py, PyList>)> {
    let py = decisions.py();
    let (allocations, others) = (PyDict::new(py), PyList::empty(py));
    // A gang's allocations are mostly consecutive, so its list is looked up once.
    let mut latest: Option<(Name, Bound<'py, PyList>)> = None;
    for item in decisions {
        let decision = &item.cast::<Decision>()?.get().0;
        match decision.outcome {
            Outcome::Allocation { .. } => {
                let (app, list) = match latest.take().filter(|(app, _)| *app == decision.app) {
                    Some(same) => same,
                    None => (decision.app.clone(), list_in(&allocations, &decision.app)?),
                };
                list.append(&item)?;
                latest = Some((app, list));
            }
            Outcome::Release { needs_confirm: false, .. } => (),
            _ => others.append(&item)?,
        }
    }
    Ok((allocations, others))
}

fn list_in<'py>(lists: &Bound<'py, PyDict>, key: &str) -> PyResult<Bound<'py, PyList>> {
    let key = pyo3::types::PyString::new(lists.py(), key);
    if let Some(list) = lists.get_item(&key)? {
        return Ok(list.cast_into()?);
    }
    let list = PyList::empty(lists.py());
    lists.set_item(key, &list)?;
    Ok(list)
}
