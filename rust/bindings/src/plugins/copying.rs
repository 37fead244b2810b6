//! Plugins for a fork of the scheduler.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{CompiledPlugin, Domains, Plugins, Tokens};

impl Plugins {
    /// The same plugins, with every Python object put through `copy(object, the name of its plugin or None)`.
    pub fn copied<'py>(
        &self,
        py: Python<'py>,
        copy: impl Fn(&Bound<'py, PyAny>, Option<&str>) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        let object = |it: &Py<PyAny>, name: Option<&str>| copy(it.bind(py), name).map(Bound::unbind);
        let optional = |it: &Option<Py<PyAny>>, name| it.as_ref().map(|it| object(it, name)).transpose();
        let dict = |it: &Py<PyDict>| Ok(copy(it.bind(py), None)?.cast_into::<PyDict>()?.unbind());
        let mut compiled = Vec::new();
        for plugin in &self.compiled {
            let mut hooks = std::array::from_fn(|_| None);
            for (copied, hook) in hooks.iter_mut().zip(&plugin.hooks) {
                *copied = optional(hook, Some(&plugin.name))?;
            }
            compiled.push(CompiledPlugin { name: plugin.name.clone(), hooks, ..*plugin });
        }
        Ok(Self {
            compiled,
            tokens: Tokens {
                by_value: self.tokens.by_value.as_ref().map(dict).transpose()?,
                programs: self.tokens.programs.clone(),
                ..self.tokens
            },
            domains: Domains {
                indexes: self.domains.indexes.as_ref().map(dict).transpose()?,
                values: self.domains.values.iter().map(|it| object(it, None)).collect::<PyResult<_>>()?,
            },
            states: self.states.iter().map(dict).collect::<PyResult<_>>()?,
            signature_key: optional(&self.signature_key, None)?,
            predicate: optional(&self.predicate, None)?,
            reserve: optional(&self.reserve, None)?,
            unreserve: optional(&self.unreserve, None)?,
            ..*self
        })
    }
}
