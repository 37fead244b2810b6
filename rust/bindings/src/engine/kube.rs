//! What kube-scheduler's default plugins tell the index of pods and nodes, and what their hooks ask of it.

use std::sync::PoisonError;

use moorage_core::kube::{self as core, Counting, PodSelector, Rows, Selector};
use moorage_core::{Error, Name};
use pyo3::prelude::*;

use super::{Any, Engine};
use crate::errors::to_python;
use crate::kube::Program;
use crate::kube::read::{self, each, name};
use crate::session::Owned;

fn domain(values: &Any<'_>) -> PyResult<Vec<Option<Name>>> {
    each(values, |value| (!value.is_none()).then(|| name(value)).transpose())
}

#[pymethods]
impl Engine {
    /// InterPodAffinity's program for an ask, or `None` if no term concerns it.
    fn pod_affinity(&self, key: &str, hard_weight: i32, needs_own_preference: bool) -> PyResult<Option<Program>> {
        self.0.read(|state| {
            let ask = state.asks.find(key).ok_or_else(|| to_python(Error::not_found("key", key)))?;
            let counting = Counting::affinity(state, ask, hard_weight, needs_own_preference);
            Ok(counting.map(|counting| core::Program::Counting(counting).into()))
        })
    }

    /// `values` has one entry for each of the program's `keys`.
    fn filter_domain(&self, program: &Program, values: &Any<'_>) -> PyResult<Option<String>> {
        let (counting, values) = (program.counting()?, domain(values)?);
        self.0.read(|state| {
            let mut tallies = program.tallies.lock().unwrap_or_else(PoisonError::into_inner);
            Ok(tallies.get_or_insert_default().refusal_of_domain(state, counting, &values).map(String::from))
        })
    }

    /// `None` if the plugin skips.
    fn score_domains(&self, program: &Program, domains: &Any<'_>) -> PyResult<Option<Vec<f64>>> {
        let (counting, domains, mut scores): (_, Vec<_>, _) = (program.counting()?, each(domains, domain)?, Vec::new());
        self.0.read(|state| Ok(counting.score(state, Rows::Domains(&domains), &mut scores).then_some(scores)))
    }

    /// A program's raw score for one node.
    fn score_node(&self, program: &Program, id: &str) -> PyResult<f64> {
        self.0.read(|state| {
            let (node, mut scores) =
                (state.nodes.find(id).ok_or_else(|| to_python(Error::not_found("node", id)))?, Vec::new());
            Ok(if program.program.score(state, Rows::Nodes(&[node]), &mut scores) { scores[0] } else { 0.0 })
        })
    }

    /// Returns whether an affinity term may now select other pods.
    fn set_namespace(&self, namespace: &Any<'_>, labels: &Any<'_>) -> PyResult<bool> {
        let (py, namespace, labels) = (labels.py(), name(namespace)?, read::labels(labels)?);
        self.0.write(py, |owned| Ok(owned.engine.kube_mut().pods.set_namespace(namespace, &labels)))
    }

    /// For each CSI driver with a limit, how many volumes the node's pods may have before the limit can matter.
    fn set_volume_limits(&self, id: &Any<'_>, limits: Vec<(String, i32)>) -> PyResult<()> {
        let limits = limits.into_iter().map(|(driver, limit)| (driver.into(), limit)).collect();
        self.0.write(id.py(), |Owned { engine, .. }| {
            let id = name(id)?;
            let node = engine.state().nodes.find(&id);
            engine.kube_mut().nodes.set_volume_limits(id, node, limits);
            Ok(())
        })
    }

    /// Have the pending pods with these labels signed again.
    fn sign_selected_again(&self, namespace: &Any<'_>, labels: &Any<'_>) -> PyResult<()> {
        let pods = PodSelector::within(name(namespace)?, Some(Selector::new(read::equalities(labels)?)));
        self.0.write(labels.py(), |owned| {
            owned.engine.kube_mut().pods.mark_selected_stale(&pods);
            Ok(())
        })
    }

    /// The same for the pending pods whose controller has this name.
    fn sign_owned_again(&self, namespace: &Any<'_>, controller: &Any<'_>) -> PyResult<()> {
        self.0.write(namespace.py(), |owned| {
            owned.engine.kube_mut().pods.mark_owned_stale(&name(namespace)?, &name(controller)?);
            Ok(())
        })
    }
}
