use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use moorage_core::Name;
use moorage_core::kube::{self as core, Counting, NodeRules, Selector, Tallies};
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use super::read::{self, Any, each, field, name};
use crate::errors::InputError;

/// What a default plugin asks the engine to check and to score for a pod. Equal programs give equal answers.
#[pyclass(frozen, module = "moorage._core")]
pub struct Program {
    pub program: Arc<core::Program>,
    hash: u64,
    /// Kept between the calls of a plugin's `filter_domain`.
    pub(crate) tallies: Mutex<Option<Box<Tallies>>>,
}

impl From<core::Program> for Program {
    fn from(program: core::Program) -> Self {
        Self { hash: FxBuildHasher.hash_one(&program), program: Arc::new(program), tallies: Mutex::default() }
    }
}

impl Program {
    pub fn counting(&self) -> PyResult<&Counting> {
        match &*self.program {
            core::Program::Counting(counting) => Ok(counting),
            _ => Err(InputError::new_err("the program counts no pods")),
        }
    }
}

#[pymethods]
impl Program {
    /// NodeAffinity. Each `NodeRules` comes with the reason to refuse a node that fails it.
    #[staticmethod]
    fn node_rules(rules: Vec<(Any, Any)>) -> PyResult<Self> {
        let mut all = NodeRules::default();
        for (rules, reason) in rules {
            let preferred = |it: &Any| Ok((read::node_term(&field!(it.preference))?, field!(it.weight).extract()?));
            let reason = name(&reason)?;
            all.required.extend(read::required_by(&rules)?.into_iter().map(|terms| (terms, reason.clone())));
            all.preferred.append(&mut each(&field!(rules.preferred), preferred)?);
        }
        Ok(core::Program::Nodes(all).into())
    }

    /// Refuses the nodes that fail any of these `NodeSelector`s.
    #[staticmethod]
    fn node_selectors(selectors: &Any, reason: &Any) -> PyResult<Self> {
        let required = each(selectors, |it| Ok((read::node_selector(it)?, name(reason)?)))?;
        Ok(core::Program::Nodes(NodeRules { required, preferred: Vec::new() }).into())
    }

    #[staticmethod]
    fn taints(tolerations: &Any) -> PyResult<Self> {
        Ok(core::Program::Taints(each(tolerations, read::toleration)?).into())
    }

    #[staticmethod]
    fn cordons() -> Self {
        core::Program::Cordons.into()
    }

    #[staticmethod]
    fn ports(ports: &Any) -> PyResult<Self> {
        Ok(core::Program::Ports(read::host_ports(ports)?).into())
    }

    #[staticmethod]
    fn images(names: &Any) -> PyResult<Self> {
        Ok(core::Program::Images(each(names, name)?).into())
    }

    /// Takes the CSI driver of each volume to attach.
    #[staticmethod]
    fn volumes(drivers: &Any) -> PyResult<Self> {
        let mut drivers: Vec<Name> = each(drivers, name)?;
        drivers.sort_unstable();
        let counts = drivers.chunk_by(|a, b| a == b).map(|alike| (alike[0].clone(), alike.len() as i32));
        Ok(core::Program::Volumes(counts.collect()).into())
    }

    /// PodTopologySpread. Default constraints select the pods that have `labels` and match `selector`.
    #[staticmethod]
    #[pyo3(signature = (info, constraints, labels=None, selector=None, allow_missing=false))]
    fn spread(
        info: &Any,
        constraints: &Any,
        labels: Option<&Any>,
        selector: Option<&Any>,
        allow_missing: bool,
    ) -> PyResult<Self> {
        let of_owner = selector.map(read::requirements).transpose()?.unwrap_or_default();
        let default = labels.map(read::equalities).transpose()?.map(|all| Selector::new([all, of_owner].concat()));
        let own_labels = read::labels(&field!(info.labels))?;
        let constraints: Vec<_> = each(constraints, |it| read::constraint(it, &own_labels, default.as_ref()))?;
        let pod = read::spread_pod(info, own_labels, &constraints)?;
        Ok(core::Program::Counting(Counting::spread(&pod, &constraints, allow_missing)).into())
    }

    /// The label key of each count that the program reads, and whether it is a count per node.
    #[getter]
    fn keys(&self) -> PyResult<Vec<(&str, bool)>> {
        Ok(self.counting()?.keys().map(|(key, is_per_node)| (key.as_str(), is_per_node)).collect())
    }

    fn __hash__(&self) -> u64 {
        self.hash
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.hash == other.hash && (Arc::ptr_eq(&self.program, &other.program) || self.program == other.program)
    }

    /// The copy has no tallies, since it may be for another scheduler.
    fn __deepcopy__(&self, _memo: &Any) -> Self {
        Self { program: self.program.clone(), hash: self.hash, tallies: Mutex::default() }
    }
}
