//! `moorage._core`: conversion to and from the engine, and calls into plugins. No policy lives here.

/// Read-only attributes of a Python class, one line each. `$this` names the object in their expressions.
macro_rules! getters {
    ($class:ident as $this:ident: $($(#[doc = $doc:expr])* $name:ident: $type:ty = $value:expr;)*) => {
        #[pymethods]
        impl $class {$(
            $(#[doc = $doc])*
            #[getter]
            fn $name(&self) -> $type {
                let $this = self;
                $value
            }
        )*}
    };
}

/// Lets `copy.deepcopy` share the instances of these classes, which no holder can change.
macro_rules! shared_by_copies {
    ($($class:ident),*) => {$(
        #[pyo3::pymethods]
        impl $class {
            fn __deepcopy__(this: pyo3::Py<Self>, _memo: &pyo3::Bound<'_, pyo3::PyAny>) -> pyo3::Py<Self> {
                this
            }
        }
    )*};
}

mod engine;
mod errors;
mod gpu;
mod input;
mod kernel;
mod kube;
mod plan;
mod plugins;
mod resources;
mod session;
mod simulation;
mod views;

#[pyo3::pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        engine::{Claim, Engine},
        gpu::{Device, Gpu},
        input::scan_json,
        kernel::Kernel,
        kube::Program,
        plan::{Cycle, Job, Jobs, Trial},
        resources::Resources,
        simulation::{IdleGpus, Meter, sort_decisions},
        views::{App, Ask, Blocker, Decision, Event, Node, Queue, Verdict},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        pyo3::types::PyMapping::register::<Resources>(module.py())?;
        pyo3::types::PySequence::register::<Jobs>(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
