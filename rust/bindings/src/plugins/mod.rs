//! Python plugins, as `moorage.loader.pipeline` has compiled them.

mod host;
mod replies;
mod signature_cache;

use moorage_core::arena::{Id, PluginId};
use moorage_core::host::{self as core, Hooks, MAX_PLUGINS_IN_PROFILE, MAX_WEIGHT, Normalization};
use moorage_core::{Engine, Name};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};

pub use host::{DetachedHost, PythonHost};

use crate::errors::{ConfigError, to_python};
use crate::kernel::Kernel;

/// Forgetting a signature's token only loses the sharing with asks that were signed before.
const MAX_TOKENS: usize = 1 << 16;

/// Past this many, all are forgotten together with every answer that names one.
const MAX_DOMAINS: usize = 1 << 19;

#[derive(Clone, Copy)]
enum Hook {
    Sign,
    SignNode,
    PreFilter,
    Filter,
    PreScore,
    Score,
    ScoreBatch,
    NormalizeScore,
    Domain,
    FilterDomain,
    ScoreDomains,
    PostFilter,
    ChooseDevices,
    OrderAsk,
    OrderApp,
    OrderVictim,
}

const HOOK_NAMES: [&str; 16] = [
    "sign",
    "sign_node",
    "pre_filter",
    "filter",
    "pre_score",
    "score",
    "score_batch",
    "normalize_score",
    "domain",
    "filter_domain",
    "score_domains",
    "post_filter",
    "choose_devices",
    "order_ask",
    "order_app",
    "order_victim",
];

struct CompiledPlugin {
    name: Name,
    hooks: [Option<Py<PyAny>>; HOOK_NAMES.len()],
    pre_score_sees_nodes: bool,
    finish: Normalization,
    /// Whether it has any hook that runs when an ask is booked.
    books: bool,
    signs_twins_alike: bool,
}

impl CompiledPlugin {
    fn hook(&self, hook: Hook) -> Option<&Py<PyAny>> {
        self.hooks[hook as usize].as_ref()
    }
}

/// Numbers for the values that `sign` and `sign_node` return. No number is ever given twice.
#[derive(Default)]
struct Tokens {
    by_value: Option<Py<PyDict>>,
    issued: u64,
}

impl Tokens {
    fn of(&mut self, value: &Bound<'_, PyAny>) -> PyResult<u64> {
        let known = self.by_value.get_or_insert_with(|| PyDict::new(value.py()).unbind()).bind(value.py());
        if let Some(token) = known.get_item(value)? {
            return token.extract();
        }
        if known.len() >= MAX_TOKENS {
            known.clear();
        }
        self.issued += 1;
        known.set_item(value, self.issued)?;
        Ok(self.issued)
    }
}

/// The values that `domain` has returned, which the engine knows by their place here.
#[derive(Default)]
struct Domains {
    places: Option<Py<PyDict>>,
    values: Vec<Py<PyAny>>,
}

impl Domains {
    fn place_of(&mut self, value: Bound<'_, PyAny>) -> PyResult<f64> {
        let known = self.places.get_or_insert_with(|| PyDict::new(value.py()).unbind()).bind(value.py());
        if let Some(place) = known.get_item(&value)? {
            return place.extract();
        }
        known.set_item(&value, self.values.len() as f64)?;
        self.values.push(value.unbind());
        Ok((self.values.len() - 1) as f64)
    }

    fn at(&self, place: f64) -> &Py<PyAny> {
        &self.values[place as usize]
    }
}

#[derive(Default)]
pub struct Plugins {
    stages: Vec<CompiledPlugin>,
    tokens: Tokens,
    domains: Domains,
    /// The `state` of each plugin that takes one.
    states: Vec<Py<PyDict>>,
    /// From their `data`, gives asks that are alike the same object, and others `None`.
    twin: Option<Py<PyAny>>,
    predicate: Option<Py<PyAny>>,
    reserve: Option<Py<PyAny>>,
    unreserve: Option<Py<PyAny>>,
}

impl Plugins {
    pub fn read(engine: &mut Engine, pipeline: &Bound<'_, PyAny>) -> PyResult<(Self, core::Pipeline)> {
        let stages = pipeline.getattr("stages")?.try_iter()?.map(|stage| read_stage(engine, &stage?));
        let (stages, plugins): (Vec<CompiledPlugin>, _) = stages.collect::<PyResult<_>>()?;
        let profiles = pipeline.getattr("profiles")?.extract::<Vec<(String, Vec<usize>)>>()?;
        let read = Self {
            tokens: Tokens::default(),
            domains: Domains::default(),
            states: pipeline.getattr("states")?.extract()?,
            twin: pipeline.getattr("twin")?.extract()?,
            predicate: pipeline.getattr("predicate")?.extract()?,
            reserve: pipeline.getattr("reserve")?.extract()?,
            unreserve: pipeline.getattr("unreserve")?.extract()?,
            stages,
        };
        let any = |hook| read.stages.iter().any(|stage| stage.hook(hook).is_some());
        let pipeline = core::Pipeline {
            plugins,
            profiles: profiles
                .into_iter()
                .map(|profile| read_profile(profile, &read.stages))
                .collect::<PyResult<_>>()?,
            orders_asks: any(Hook::OrderAsk),
            orders_apps: any(Hook::OrderApp),
            orders_victims: any(Hook::OrderVictim),
            has_reserve_hooks: read.unreserve.is_some(),
        };
        Ok((read, pipeline))
    }

    /// Whether deciding ever calls Python.
    pub fn has_hooks(&self) -> bool {
        self.stages.iter().flat_map(|stage| &stage.hooks).chain([&self.predicate, &self.reserve]).any(Option::is_some)
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        let hooks = self.stages.iter().flat_map(|stage| &stage.hooks);
        hooks
            .chain([&self.twin, &self.predicate, &self.reserve, &self.unreserve])
            .try_for_each(|hook| visit.call(hook))?;
        self.states.iter().try_for_each(|state| visit.call(state))?;
        self.domains.values.iter().try_for_each(|value| visit.call(value))?;
        visit.call(&self.domains.places)?;
        visit.call(&self.tokens.by_value)
    }
}

fn read_profile((name, plugins): (String, Vec<usize>), stages: &[CompiledPlugin]) -> PyResult<core::Profile> {
    if plugins.len() > MAX_PLUGINS_IN_PROFILE {
        return Err(ConfigError::new_err(format!("profile {name} has more than {MAX_PLUGINS_IN_PROFILE} plugins")));
    }
    let post_filters = plugins.iter().any(|&index| stages[index].hook(Hook::PostFilter).is_some());
    Ok(core::Profile { post_filters, name: name.into(), plugins: plugins.into_iter().map(PluginId::new).collect() })
}

fn read_stage(engine: &mut Engine, compiled: &Bound<'_, PyAny>) -> PyResult<(CompiledPlugin, core::Plugin)> {
    let hooks = compiled.getattr("hooks")?.cast_into::<PyDict>()?;
    let finish = match compiled.getattr("normalize")?.extract::<Option<String>>()?.as_deref() {
        _ if hooks.contains("score_domains")? => Normalization::Domains,
        _ if hooks.contains("normalize_score")? => Normalization::Hook,
        Some("max") => Normalization::Max,
        Some("reverse") => Normalization::Reverse,
        _ => Normalization::AsTheyAre,
    };
    let stage = CompiledPlugin {
        finish,
        books: compiled.getattr("books")?.extract()?,
        signs_twins_alike: !compiled.getattr("twin")?.is_none() && !engine.is_full_scan(),
        name: compiled.getattr("name")?.extract::<String>()?.into(),
        hooks: HOOK_NAMES.map(|name| hooks.get_item(name).ok().flatten().map(Bound::unbind)),
        pre_score_sees_nodes: compiled.getattr("pre_score_sees_nodes")?.extract()?,
    };
    let kernel = compiled.getattr("kernel")?.extract::<Option<PyRef<'_, Kernel>>>()?;
    for name in kernel.iter().flat_map(|kernel| kernel.resource_names()) {
        engine.resource(name).map_err(to_python)?;
    }
    let has = |hook| stage.hook(hook).is_some();
    let plugin = core::Plugin {
        name: stage.name.clone(),
        weight: compiled.getattr("weight")?.extract::<f64>()?.clamp(0.0, MAX_WEIGHT),
        is_static: compiled.getattr("static")?.extract()?,
        kernel: kernel.map(|kernel| kernel.resolve(&engine.state().names).into_owned()),
        finish: stage.finish,
        hooks: Hooks {
            sign: has(Hook::Sign),
            sign_node: has(Hook::SignNode),
            pre_filter: has(Hook::PreFilter),
            filter: has(Hook::Filter),
            pre_score: has(Hook::PreScore),
            pre_score_sees_nodes: stage.pre_score_sees_nodes,
            score: has(Hook::Score) || has(Hook::ScoreBatch) || has(Hook::Domain),
            domain: has(Hook::Domain),
            filter_domain: has(Hook::FilterDomain),
            post_filter: has(Hook::PostFilter),
            choose_devices: has(Hook::ChooseDevices),
        },
    };
    Ok((stage, plugin))
}
