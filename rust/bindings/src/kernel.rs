//! A built-in policy's handle on its native arithmetic.

use moorage_core::kernels::{self, Dimension, Fgd, Strategy, Typical};
use moorage_core::resources::{ResourceId, ResourceNames};
use pyo3::prelude::*;

use crate::errors::InputError;
use crate::gpu::Gpu;
use crate::views::{Ask, Node};

/// A kernel with resource names in place of ids, since each scheduler assigns its own ids.
enum Recipe {
    Allocated { weights: Vec<(String, u16)>, strategy: Strategy },
    Balanced { weights: Vec<(String, u16)>, improvement: bool },
    Ready(kernels::Kernel),
}

/// The per-node arithmetic of a built-in policy.
#[pyclass(frozen, module = "moorage._core")]
pub struct Kernel(Recipe);

shared_by_copies!(Kernel);

impl Kernel {
    pub fn resource_names(&self) -> impl Iterator<Item = &str> {
        let weights = match &self.0 {
            Recipe::Allocated { weights, .. } | Recipe::Balanced { weights, .. } => weights.as_slice(),
            Recipe::Ready(_) => &[],
        };
        weights.iter().map(|(name, _)| name.as_str())
    }

    /// Replace names with ids. A resource without an id is on no node, so it is left out.
    pub fn resolve(&self, names: &ResourceNames) -> std::borrow::Cow<'_, kernels::Kernel> {
        let dimensions = |weights: &[(String, u16)]| {
            let dimension = |id: ResourceId, weight: u16| Dimension::new(names, id, weight.into());
            weights.iter().filter_map(|(name, weight)| Some(dimension(names.get(name)?, *weight))).collect()
        };
        std::borrow::Cow::Owned(match &self.0 {
            Recipe::Allocated { weights, strategy } => {
                kernels::Kernel::Allocated { dimensions: dimensions(weights), strategy: strategy.clone() }
            }
            Recipe::Balanced { weights, improvement } => {
                kernels::Kernel::Balanced { dimensions: dimensions(weights), improvement: *improvement }
            }
            Recipe::Ready(kernel) => return std::borrow::Cow::Borrowed(kernel),
        })
    }
}

/// A view, given as itself or as a proxy that has it in `__wrapped__`, as `moorage check` passes to hooks.
fn view<'py, T: pyo3::PyClass>(value: &Bound<'py, PyAny>) -> PyResult<PyRef<'py, T>> {
    let real = if value.is_instance_of::<T>() { None } else { value.getattr_opt("__wrapped__")? };
    Ok(real.as_ref().unwrap_or(value).cast::<T>()?.try_borrow()?)
}

#[pymethods]
impl Kernel {
    #[staticmethod]
    fn allocated(weights: Vec<(String, u16)>, most: bool) -> Self {
        Self(Recipe::Allocated { weights, strategy: if most { Strategy::Most } else { Strategy::Least } })
    }

    /// NodeResourcesFit's score. A `shape` has points of percentage used, rising, and score out of 10.
    #[staticmethod]
    #[pyo3(signature = (weights, strategy, shape=Vec::new()))]
    fn fit(weights: Vec<(String, u16)>, strategy: &str, shape: Vec<(u8, u8)>) -> PyResult<Self> {
        let is_sound =
            shape.is_sorted_by(|a, b| a.0 < b.0) && shape.iter().all(|&(used, score)| used <= 100 && score <= 10);
        let strategy = match strategy {
            "least" => Strategy::Least,
            "most" => Strategy::Most,
            "ratio" if is_sound => {
                Strategy::Shape(shape.iter().map(|&(it, score)| (it.into(), i64::from(score) * 10)).collect())
            }
            _ => return Err(InputError::new_err(format!("cannot score by '{strategy}' with the shape {shape:?}"))),
        };
        Ok(Self(Recipe::Allocated { weights, strategy }))
    }

    #[staticmethod]
    fn balanced(resources: Vec<String>, improvement: bool) -> Self {
        Self(Recipe::Balanced { weights: resources.into_iter().map(|name| (name, 1)).collect(), improvement })
    }

    #[staticmethod]
    fn best_fit() -> Self {
        Self(Recipe::Ready(kernels::Kernel::BestFit))
    }

    /// Each typical ask is its millicores, its devices, and how many there are of it.
    #[staticmethod]
    fn fgd(typical: Vec<(i64, PyRef<'_, Gpu>, u32)>) -> PyResult<Self> {
        if typical.iter().map(|&(_, _, count)| u64::from(count)).sum::<u64>() > u32::MAX.into() {
            return Err(InputError::new_err("a workload for FGD may have at most 2^32 asks"));
        }
        let typical =
            typical.into_iter().map(|(cpu, gpu, count)| Typical { cpu, gpu: gpu.0.clone(), count: count.into() });
        Ok(Self(Recipe::Ready(kernels::Kernel::Fgd(Fgd::new(typical.collect())))))
    }

    /// 0 for an ask that the kernel has no opinion on.
    fn score(&self, ask: &Bound<'_, PyAny>, node: &Bound<'_, PyAny>) -> PyResult<i64> {
        let (ask, node) = (view::<Ask>(ask)?, view::<Node>(node)?);
        let (kernel, demand) = (self.resolve(&ask.names), &ask.ask.demand);
        Ok(if kernel.skips(demand) { 0 } else { kernel.score(demand, &node.ledger) })
    }

    fn choose_devices(&self, ask: &Bound<'_, PyAny>, node: &Bound<'_, PyAny>) -> PyResult<Option<Vec<u16>>> {
        let (ask, node) = (view::<Ask>(ask)?, view::<Node>(node)?);
        Ok(self.resolve(&ask.names).choose_devices(&ask.ask.demand, &node.ledger).map(|picks| picks.to_vec()))
    }
}
