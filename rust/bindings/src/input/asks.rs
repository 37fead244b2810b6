use std::ops::Range;
use std::sync::Arc;

use moorage_core::arena::{AskId, Id, ProfileId};
use moorage_core::ask::{AskOptions, Constraints, Demand, Nominal, SharedDemand, Size};
use moorage_core::devices::Picks;
use moorage_core::engine::{AskSpec, AskUpdate, Running};
use moorage_core::output::Termination;
use moorage_core::resources::ResourceId;
use moorage_core::time::Time;
use moorage_core::{Engine, Error, Name};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::{as_dict, expect, flag, frozen_labels, instant, mismatch, names, optional_name, span, text};
use crate::errors::{InputError, about, to_python, unknown_field};
use crate::gpu::read_gpu;
use crate::resources::read_amounts;
use crate::views::Attachments;

/// How many asks of a bulk call are read between two looks for Ctrl-C.
const READS_PER_SIGNAL_CHECK: usize = 1 << 14;

/// The fields that an ask has besides `WORK_FIELDS`.
#[rustfmt::skip]
const ASK_FIELDS: [&str; 21] = [
    "key", "app", "resources", "profile", "task_group", "placeholder", "allow_preempt_self", "allow_preempt_other",
    "originator", "required_node", "node", "role", "nominated_node", "terminating", "job", "member_priority",
    "allow_reclaim", "sole_member", "grace",
    "rank", "subgroup",
];

/// The fields that another scheduler's work may have too.
const WORK_FIELDS: [&str; 11] =
    ["gpu", "devices", "priority", "created", "duration", "tags", "data", "nominal", "unchecked", "started", "budgets"];

/// An ask's arguments as read so far. A bulk call reads the common ones once, and each ask's own over a copy.
#[derive(Clone, Default)]
pub struct AskFields<'py> {
    key: Option<Name>,
    app: Option<Name>,
    size: Size,
    /// `size`, interned.
    demand: Option<SharedDemand>,
    options: AskOptions,
    profile: Option<ProfileId>,
    created: Option<Time>,
    node: Option<Name>,
    devices: Option<Picks>,
    started: Option<Time>,
    terminating: bool,
    tags: Option<Bound<'py, PyAny>>,
    data: Option<Bound<'py, PyAny>>,
}

impl<'py> AskFields<'py> {
    pub fn set_all(&mut self, engine: &mut Engine, fields: &Bound<'py, PyAny>) -> PyResult<()> {
        let fields = as_dict(fields, "an ask")?;
        let result =
            fields.iter().try_for_each(|(name, value)| self.set(engine, text(&name, "a field's name")?, &value));
        if result.is_err() && self.key.is_none() {
            // The key may come after the field at fault; the error should name it all the same.
            let key = fields.get_item("key")?.and_then(|key| key.extract::<String>().ok());
            return result
                .map_err(|error| about(fields.py(), &key.map_or("ask".into(), |key| format!("ask '{key}'")), error));
        }
        result
    }

    pub fn set(&mut self, engine: &mut Engine, name: &str, value: &Bound<'py, PyAny>) -> PyResult<()> {
        self.read_field(engine, name, value).map_err(|error| match &self.key {
            Some(key) => about(value.py(), &format!("ask '{key}'"), error),
            None => error,
        })
    }

    pub fn intern_demand(&mut self, engine: &mut Engine) -> SharedDemand {
        self.demand.get_or_insert_with(|| engine.demand(self.size.clone())).clone()
    }

    /// Check that the fields are complete. `is_foreign` is for another scheduler's work, which has no application.
    pub fn into_spec(mut self, engine: &mut Engine, is_foreign: bool) -> PyResult<(Name, AskSpec, Attachments)> {
        let demand = self.intern_demand(engine);
        let key = self.key.ok_or_else(|| InputError::new_err("an ask needs a key"))?;
        let incomplete = |problem| InputError::new_err(format!("ask '{key}': {problem}"));
        let app = self.app.or_else(|| is_foreign.then(Name::default)).ok_or_else(|| incomplete("it needs an app"))?;
        if self.devices.is_some() && self.node.is_none() {
            return Err(incomplete("devices says where it already runs, so it needs a node; to ask for some, use gpu"));
        }
        let running = self.node.map(|node| Running {
            node,
            devices: self.devices,
            since: self.started,
            terminating: self.terminating,
        });
        let (options, created, profile) = (self.options, self.created, self.profile.unwrap_or(ProfileId::new(0)));
        let attachments = Attachments { labels: self.tags.map(Bound::unbind), data: self.data.map(Bound::unbind) };
        Ok((key, AskSpec { app, demand, options, profile, created, running }, attachments))
    }

    fn constrain<T: Default + PartialEq>(&mut self, field: fn(&mut Constraints) -> &mut T, value: T) {
        if value != T::default() || self.options.constraints.is_some() {
            *field(Arc::make_mut(self.options.constraints.get_or_insert_default())) = value;
        }
    }

    fn read_field(&mut self, engine: &mut Engine, name: &str, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let given = Some(value).filter(|value| !value.is_none());
        match name {
            "key" => self.key = Some(text(value, "an ask's key")?.into()),
            "app" => self.app = Some(text(value, name)?.into()),
            "resources" => (self.size.resources, self.demand) = (read_amounts(engine, value)?, None),
            "gpu" => (self.size.gpu, self.demand) = (read_gpu(value)?, None),
            "priority" => self.options.priority = expect(value, name, "an integer of 32 bits")?,
            "member_priority" => {
                self.options.member_priority = given.map(|it| expect(it, name, "an integer of 32 bits")).transpose()?
            }
            "sole_member" => self.options.sole_member = flag(value, name)?,
            "allow_reclaim" => self.options.allow_reclaim = flag(value, name)?,
            "grace" => self.constrain(|it| &mut it.grace, given.map_or(Ok(Time::ZERO), |it| span(it, name))?),
            "created" => self.created = given.map(|value| instant(value, name)).transpose()?,
            "duration" => self.options.duration = given.map(|value| span(value, name)).transpose()?,
            "tags" => self.tags = given.map(|value| frozen_labels(value, name)).transpose()?,
            "data" => self.data = given.cloned(),
            "profile" => self.profile = given.map(|value| find_profile(engine, text(value, name)?)).transpose()?,
            "placeholder" => self.options.placeholder = flag(value, name)?,
            "allow_preempt_self" => {
                let stated = given.map(|value| flag(value, name)).transpose()?;
                (self.options.allow_preempt_self, self.options.is_protected) =
                    (stated == Some(true), stated == Some(false));
            }
            "allow_preempt_other" => self.options.allow_preempt_other = flag(value, name)?,
            "originator" => self.options.originator = flag(value, name)?,
            "task_group" => self.constrain(|it| &mut it.task_group, optional_name(value, name)?),
            "required_node" => self.constrain(|it| &mut it.required_node, optional_name(value, name)?),
            "job" => self.constrain(|it| &mut it.job, optional_name(value, name)?),
            "role" => self.constrain(|it| &mut it.role, optional_name(value, name)?),
            "rank" => {
                let rank = given.map(|value| expect(value, name, "an integer from 0, of 32 bits")).transpose()?;
                self.constrain(|it| &mut it.rank, rank)
            }
            "subgroup" => self.constrain(|it| &mut it.subgroup, optional_name(value, name)?),
            "nominated_node" => self.constrain(|it| &mut it.nominated_node, optional_name(value, name)?),
            "budgets" => {
                self.constrain(|it| &mut it.disruption_budgets, given.map_or(Ok(Vec::new()), |it| names(it, name))?)
            }
            "nominal" => {
                (self.size.nominal, self.demand) = (given.map(|it| read_nominal(engine, it)).transpose()?, None)
            }
            "unchecked" => {
                let names = given.map(|value| names(value, name)).transpose()?.unwrap_or_default();
                let resources = names.iter().map(|name| engine.resource(name).map_err(to_python));
                (self.size.unchecked, self.demand) = (resources.collect::<PyResult<_>>()?, None);
            }
            "started" => self.started = given.map(|value| instant(value, name)).transpose()?,
            "terminating" => self.terminating = flag(value, name)?,
            "node" => self.node = optional_name(value, name)?,
            "devices" => self.devices = given.map(read_picks).transpose()?,
            _ => return Err(unknown_field(value.py(), name, &[&ASK_FIELDS[..], &WORK_FIELDS].concat())),
        }
        Ok(())
    }
}

/// The asks of a bulk call.
#[derive(Default)]
pub struct Bulk {
    keys: Vec<Name>,
    runs: Vec<Run>,
}

/// Consecutive asks that are given by key alone and so share a spec, or else one ask.
struct Run {
    keys: Range<usize>,
    spec: AskSpec,
    attachments: Attachments,
}

impl Bulk {
    pub fn read<'py>(engine: &mut Engine, asks: &[Bound<'py, PyAny>], common: &Bound<'py, PyAny>) -> PyResult<Self> {
        let (mut bulk, mut common_fields, mut follows_key) = (Self::default(), AskFields::default(), false);
        common_fields.set_all(engine, common)?;
        common_fields.intern_demand(engine);
        bulk.keys.reserve(asks.len());
        for (index, ask) in asks.iter().enumerate() {
            if index % READS_PER_SIGNAL_CHECK == 0 {
                ask.py().check_signals()?;
            }
            let is_key = ask.is_instance_of::<PyString>();
            if let Some(run) = bulk.runs.last_mut().filter(|_| is_key && follows_key) {
                bulk.keys.push(text(ask, "an ask's key")?.into());
                run.keys.end += 1;
                continue;
            }
            let mut fields = common_fields.clone();
            if is_key { fields.set(engine, "key", ask) } else { fields.set_all(engine, ask) }?;
            let (key, spec, attachments) = fields.into_spec(engine, false)?;
            bulk.keys.push(key);
            bulk.runs.push(Run { keys: index..index + 1, spec, attachments });
            follows_key = is_key;
        }
        engine.check_asks(bulk.runs().map(|(keys, spec, _)| (keys, spec))).map_err(to_python)?;
        Ok(bulk)
    }

    pub fn runs(&self) -> impl Iterator<Item = (&[Name], &AskSpec, &Attachments)> {
        self.runs.iter().map(|run| (&self.keys[run.keys.clone()], &run.spec, &run.attachments))
    }
}

/// The fields of `Scheduler.update_ask`, which passes those that are given.
pub fn read_ask_update(engine: &mut Engine, ask: AskId, changes: &Bound<'_, PyAny>) -> PyResult<AskUpdate> {
    let (ask, changes) = (&engine.state().asks[ask], as_dict(changes, "changes")?);
    let Demand { resources, gpu, charge, needs, nominal } = (*ask.demand).clone();
    let unchecked = charge.iter().map(|(resource, _)| resource).filter(|&it| needs.get(it).is_none()).collect();
    // New resources also replace the `nominal` amounts that scores count, unless those are given too.
    let nominal = (!changes.contains("resources")?).then_some(nominal);
    let size = Size { resources, gpu, unchecked, nominal };
    let mut fields = AskFields { key: Some(ask.key.clone()), size, ..AskFields::default() };
    fields.set_all(engine, &changes)?;
    Ok(AskUpdate {
        priority: changes.contains("priority")?.then_some(fields.options.priority),
        duration: fields.options.duration,
        demand: Some(fields.intern_demand(engine)),
    })
}

fn read_nominal(engine: &mut Engine, value: &Bound<'_, PyAny>) -> PyResult<Nominal> {
    let [while_scored, once_bound] =
        expect::<[Bound<'_, PyAny>; 2]>(value, "nominal", "a pair of amounts")?.map(|amounts| {
            read_amounts(engine, &amounts)
                .map(|read| [ResourceId::CPU, ResourceId::MEMORY].map(|it| read.or_zero(it).max(0)))
        });
    Ok(Nominal { while_scored: while_scored?, once_bound: once_bound? })
}

pub fn check_work_fields(options: &Bound<'_, PyAny>) -> PyResult<()> {
    as_dict(options, "options")?.keys().iter().try_for_each(|name| match text(&name, "a field's name")? {
        name if WORK_FIELDS.contains(&name) || name == "terminating" => Ok(()),
        name => Err(unknown_field(options.py(), name, &WORK_FIELDS)),
    })
}

fn read_picks(value: &Bound<'_, PyAny>) -> PyResult<Picks> {
    Ok(Picks::from_vec(expect(value, "devices", "a list of indexes")?))
}

fn find_profile(engine: &Engine, name: &str) -> PyResult<ProfileId> {
    engine.state().pipeline.find_profile(name).ok_or_else(|| to_python(Error::not_found("profile", name)))
}

pub fn read_termination(value: &Bound<'_, PyAny>) -> PyResult<Termination> {
    let name = value.extract::<&str>().unwrap_or_default();
    let known = Termination::ALL.into_iter().find(|termination| termination.name() == name);
    known.ok_or_else(|| mismatch(value, "termination", &Termination::ALL.map(Termination::name).join(" or ")))
}
