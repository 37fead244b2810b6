//! Reading the decoded objects of `moorage.kube.api` into the engine's own types.

use std::str::FromStr;
use std::sync::Arc;

use moorage_core::Name;
use moorage_core::kube::{
    Constraint, HostPort, Labels, NodeFacts, NodeSelector, NodeTerm, Operator, PodFacts, PodSelector, Requirement,
    Selector, SpreadPod, Taint, Term, Toleration,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::errors::InputError;

pub type Any<'py> = Bound<'py, PyAny>;

/// An object's attribute, or an attribute of that.
macro_rules! field {
    ($object:ident $(.$name:ident)+) => {
        $object$(.getattr(pyo3::intern!($object.py(), stringify!($name)))?)+
    };
}
pub(super) use field;

pub fn name(text: &Any) -> PyResult<Name> {
    Ok(Name::new(text.cast::<PyString>()?.to_string_lossy()))
}

pub fn each<'py, T, C: FromIterator<T>>(items: &Any<'py>, read: impl Fn(&Any<'py>) -> PyResult<T>) -> PyResult<C> {
    match items.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter_borrowed().map(|item| read(&item)).collect(),
        Err(_) => items.try_iter()?.map(|item| read(&item?)).collect(),
    }
}

fn optional<'py, T>(value: &Any<'py>, read: impl Fn(&Any<'py>) -> PyResult<T>) -> PyResult<Option<T>> {
    (!value.is_none()).then(|| read(value)).transpose()
}

fn keyword<T: FromStr>(text: &Any) -> PyResult<T> {
    name(text)?.parse().map_err(|_| InputError::new_err(format!("'{text}' is not an operator or an effect")))
}

fn pairs(labels: &Any) -> PyResult<Vec<(Name, Name)>> {
    labels.cast::<PyDict>()?.iter().map(|(key, value)| Ok((name(&key)?, name(&value)?))).collect()
}

pub fn labels(labels: &Any) -> PyResult<Labels> {
    pairs(labels).map(Labels::new)
}

/// One requirement for each of these labels.
pub fn equalities(labels: &Any) -> PyResult<Vec<Requirement>> {
    Ok(pairs(labels)?.into_iter().map(|(key, value)| Requirement::equal(key, value)).collect())
}

fn requirement(it: &Any) -> PyResult<Requirement> {
    let (key, operator) = (name(&field!(it.key))?, keyword::<Operator>(&field!(it.operator))?);
    Ok(Requirement { key, operator, values: each(&field!(it.values), name)? })
}

/// Those of a `LabelSelector`.
pub fn requirements(it: &Any) -> PyResult<Vec<Requirement>> {
    let mut all = equalities(&field!(it.match_labels))?;
    all.append(&mut each(&field!(it.match_expressions), requirement)?);
    Ok(all)
}

fn selector(it: &Any) -> PyResult<Selector> {
    requirements(it).map(Selector::new)
}

pub fn node_term(it: &Any) -> PyResult<NodeTerm> {
    let all_of = |items: Any| each(&items, requirement).map(Selector::new);
    Ok(NodeTerm { labels: all_of(field!(it.match_expressions))?, name: all_of(field!(it.match_fields))? })
}

pub fn node_selector(it: &Any) -> PyResult<NodeSelector> {
    each(&field!(it.node_selector_terms), node_term)
}

/// What a `NodeRules` requires: its `nodeSelector` and its node affinity, where it has them.
pub fn required_by(rules: &Any) -> PyResult<Vec<NodeSelector>> {
    let labels = Selector::new(equalities(&field!(rules.selector))?);
    let plain = (!labels.is_empty()).then(|| vec![NodeTerm { labels, ..NodeTerm::default() }]);
    Ok(plain.into_iter().chain(optional(&field!(rules.required), node_selector)?).collect())
}

pub fn toleration(it: &Any) -> PyResult<Toleration> {
    let effect = field!(it.effect);
    Ok(Toleration {
        key: name(&field!(it.key))?,
        operator: keyword(&field!(it.operator))?,
        value: name(&field!(it.value))?,
        effect: effect.is_truthy()?.then(|| keyword(&effect)).transpose()?,
    })
}

fn taint(it: &Any) -> PyResult<Taint> {
    Ok(Taint { key: name(&field!(it.key))?, value: name(&field!(it.value))?, effect: keyword(&field!(it.effect))? })
}

pub fn host_ports(ports: &Any) -> PyResult<Vec<HostPort>> {
    let port = |it: &Any| {
        let (protocol, address) = (name(&field!(it.protocol))?, name(&field!(it.address))?);
        Ok(HostPort { protocol, port: field!(it.port).extract()?, address })
    };
    let mut ports: Vec<_> = if ports.is_truthy()? { each(ports, port)? } else { Vec::new() };
    ports.sort_unstable();
    Ok(ports)
}

fn term(it: &Any) -> PyResult<Arc<Term>> {
    let pods = field!(it.pods);
    let pods = PodSelector {
        labels: optional(&field!(pods.labels), selector)?,
        namespaces: each(&field!(pods.namespaces), name)?,
        namespace_selector: optional(&field!(pods.namespace_selector), selector)?,
    };
    let (is_anti, weight) = (field!(it.is_anti).extract()?, field!(it.weight).extract()?);
    Ok(Arc::new(Term { pods, topology_key: name(&field!(it.topology_key))?, is_anti, weight }))
}

/// A `SpreadConstraint` of a pod with these labels. `default` takes the place of its own selector.
pub fn constraint(it: &Any, labels: &Labels, default: Option<&Selector>) -> PyResult<Constraint> {
    let own_selector = |selector: &Any| {
        let (mut all, keys): (_, Vec<_>) = (requirements(selector)?, each(&field!(it.match_label_keys), name)?);
        all.extend(keys.into_iter().filter_map(|key| Some(Requirement::equal(key.clone(), labels.get(&key)?.clone()))));
        Ok(Selector::new(all))
    };
    Ok(Constraint {
        topology_key: name(&field!(it.topology_key))?,
        selector: optional(&field!(it.label_selector), own_selector)?.or_else(|| default.cloned()),
        max_skew: field!(it.max_skew).extract()?,
        min_domains: field!(it.min_domains).extract()?,
        is_hard: name(&field!(it.when_unsatisfiable))? == "DoNotSchedule",
        honors_node_affinity: name(&field!(it.node_affinity_policy))? == "Honor",
        honors_taints: name(&field!(it.node_taints_policy))? == "Honor",
    })
}

/// A `PodInfo`, whose `labels` have been read.
pub fn spread_pod(info: &Any, labels: Labels, constraints: &[Constraint]) -> PyResult<SpreadPod> {
    let honors_taints = constraints.iter().any(|it| it.honors_taints);
    Ok(SpreadPod {
        namespace: name(&field!(info.namespace))?,
        labels,
        node_selectors: required_by(&field!(info.node_rules))?,
        tolerations: if honors_taints { each(&field!(info.tolerations), toleration)? } else { Vec::new() },
    })
}

/// `None` if this is not a `Pod`.
pub fn pod_facts(pod: &Any) -> PyResult<Option<PodFacts>> {
    let Some(info) = pod.getattr_opt(pyo3::intern!(pod.py(), "info"))? else { return Ok(None) };
    Ok(Some(PodFacts {
        namespace: name(&field!(info.namespace))?,
        labels: labels(&field!(info.labels))?,
        controller: optional(&field!(info.controller), |owner| name(&field!(owner.name)))?,
        terms: each(&field!(info.terms), term)?,
        host_ports: host_ports(&field!(info.host_ports))?.into(),
        volumes: field!(pod.storage).len()? as i32,
    }))
}

/// Empty if this is not a `KubeNode`.
pub fn node_facts(node: &Any) -> PyResult<NodeFacts> {
    let Some(spec) = node.getattr_opt(pyo3::intern!(node.py(), "spec"))? else { return Ok(NodeFacts::default()) };
    let image = |it: &Any| {
        let size: i64 = field!(it.size_bytes).extract()?;
        each::<_, Vec<_>>(&field!(it.names), |it| Ok((name(it)?, size)))
    };
    Ok(NodeFacts {
        labels: labels(&field!(node.metadata.labels))?,
        taints: each(&field!(spec.taints), taint)?,
        is_cordoned: field!(spec.unschedulable).extract()?,
        images: each::<_, Vec<_>>(&field!(node.status.images), image)?.concat(),
    })
}
