//! The whole cluster at a glance, for `moorage status` and the live page. These make no view of an ask or a node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use moorage_core::arena::{AskId, QueueId};
use moorage_core::ask::Status;
use moorage_core::devices::{Device, WHOLE};
use moorage_core::resources::{ResourceId, Totals};
use moorage_core::state::State;
use moorage_core::time::Time;
use pyo3::prelude::*;

use super::Engine;
use crate::resources::Resources;

/// A lone ask, or those of a gang. The fields are in the order of `_JobRow` in `_core.pyi`.
#[derive(IntoPyObject)]
struct JobRow(String, String, Vec<String>, Resources, Vec<String>, f64, Option<f64>);

fn job_row(state: &State, asks: &[AskId], since: Time, until: Option<Time>) -> JobRow {
    let (app, all) = (state.app_of(asks[0]), || asks.iter().map(|&ask| &state.asks[ask]));
    let mut total = Totals::default();
    all().for_each(|ask| total.add(ask.charge(), 1));
    let nodes: BTreeSet<_> = all().filter_map(|ask| Some(&state.nodes[ask.node()?].name)).collect();
    JobRow(
        if app.gang.is_some() { &app.spec.name } else { &state.asks[asks[0]].key }.to_string(),
        state.queues[app.queue].path.to_string(),
        all().map(|ask| ask.key.to_string()).collect(),
        Resources::named(&state.names, total.iter()),
        nodes.into_iter().map(ToString::to_string).collect(),
        since.as_seconds(),
        until.map(Time::as_seconds),
    )
}

/// The asks with each gang's together, in the order in which the first of each job comes.
fn by_job(state: &State, asks: &[AskId]) -> Vec<AskId> {
    let mut firsts = HashMap::new();
    let mut place = |index, ask: AskId| match state.app_of(ask).gang {
        Some(_) => *firsts.entry(state.asks[ask].owner()).or_insert(index),
        None => index,
    };
    let mut placed: Vec<_> = asks.iter().enumerate().map(|(index, &ask)| (place(index, ask), ask)).collect();
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().map(|(_, ask)| ask).collect()
}

fn jobs_of<'a>(state: &'a State, by_job: &'a [AskId]) -> impl Iterator<Item = &'a [AskId]> {
    by_job.chunk_by(|&a, &b| state.asks[a].app == state.asks[b].app && state.app_of(a).gang.is_some())
}

/// The larger of the parts of a device's share and of its memory that are in use, or `None` if it is unhealthy.
fn device_use(Device { spec, used, .. }: &Device) -> Option<f64> {
    let bytes = if spec.memory > 0 { used.memory as f64 / spec.memory as f64 } else { 0.0 };
    let whole = WHOLE as f64;
    spec.healthy.then(|| (used.share as f64 / whole).max(bytes + used.memory_share as f64 / whole).min(1.0))
}

#[pymethods]
impl Engine {
    /// For each leaf with waiting jobs: its path, their number, whether it serves them in order, and the first `most`
    /// of them. A row's times are its creation and its expected start, which is looked for during `seconds`.
    #[expect(clippy::type_complexity)]
    fn waiting_jobs(
        &self,
        py: Python<'_>,
        most: usize,
        seconds: f64,
    ) -> PyResult<Vec<(String, usize, bool, Vec<JobRow>)>> {
        self.0.write(py, |owned| {
            let state = owned.engine.state();
            let asks = by_job(state, &state.pending_in_order());
            let mut lines = BTreeMap::<QueueId, (usize, Vec<Vec<AskId>>)>::new();
            for job in jobs_of(state, &asks) {
                let (count, first) = lines.entry(state.leaf_of(job[0])).or_default();
                first.extend((*count < most).then(|| job.to_vec()));
                *count += 1;
            }
            let leads: Vec<_> = lines.values().flat_map(|(_, first)| first).map(|job| job[0]).collect();
            let deadline = Instant::now() + Duration::try_from_secs_f64(seconds).unwrap_or_default();
            let starts = match seconds > 0.0 && !leads.is_empty() {
                true => owned.with_host(py, &self.0.shared, |engine, host| {
                    engine.expected_starts(host, &leads, || Instant::now() < deadline)
                })?,
                false => BTreeMap::new(),
            };
            let (engine, state) = (&owned.engine, owned.engine.state());
            let row = |job: &Vec<AskId>| {
                let created = job.iter().map(|&ask| state.asks[ask].created).min().unwrap_or_default();
                job_row(state, job, created, starts.get(&job[0]).copied().filter(|&start| start > state.now))
            };
            let line = |(&queue, (count, first)): (&QueueId, &(usize, Vec<Vec<AskId>>))| {
                let is_in_order = first.iter().all(|job| engine.is_served_in_order(job[0]));
                (state.queues[queue].path.to_string(), *count, is_in_order, first.iter().map(row).collect())
            };
            Ok(lines.iter().map(line).collect())
        })
    }

    /// How many jobs run at or below a queue, and the `most` that have the most GPUs and then CPU. A row's times are
    /// its start and its expected end.
    fn running_jobs(&self, path: &str, most: usize) -> PyResult<(usize, Vec<JobRow>)> {
        self.0.read(|state| {
            let tops = state.partitions.iter().filter_map(|(partition, _)| state.queues.find(partition, path));
            let apps = tops.flat_map(|top| state.queues.subtree(top)).flat_map(|it| state.queues[it].apps.values());
            let mut asks: Vec<_> = apps.flat_map(|&app| &state.apps[app].asks).copied().collect();
            asks.retain(|&ask| matches!(state.asks[ask].status, Status::Running | Status::Leaving { .. }));
            let rank = |job: &[AskId]| {
                let sum = |it| job.iter().map(|&ask| i128::from(state.asks[ask].charge().or_zero(it))).sum::<i128>();
                (Reverse([ResourceId::DEVICE, ResourceId::CPU].map(sum)), state.asks[job[0]].arrival)
            };
            let mut jobs: Vec<_> = jobs_of(state, &asks).map(|job| (rank(job), job)).collect();
            let count = jobs.len();
            if count > most {
                jobs.select_nth_unstable_by_key(most, |&(rank, _)| rank);
                jobs.truncate(most);
            }
            jobs.sort_unstable_by_key(|&(rank, _)| rank);
            let row = |(_, job): (_, &[AskId])| {
                let all = || job.iter().map(|&ask| &state.asks[ask]);
                let started = all().filter_map(|ask| Some(ask.placement.as_ref()?.since)).min().unwrap_or_default();
                job_row(state, job, started, all().try_fold(started, |end, ask| Some(end.max(ask.expected_end()?))))
            };
            Ok((count, jobs.into_iter().map(row).collect()))
        })
    }

    /// Each node's values of these attributes, its id, its cores and those in use, the part of each device that is in
    /// use, and whether any of its room is earmarked.
    #[expect(clippy::type_complexity)]
    fn node_use(
        &self,
        py: Python<'_>,
        attributes: Vec<String>,
    ) -> PyResult<Vec<(Vec<Option<String>>, String, f64, f64, Vec<Option<f64>>, bool)>> {
        self.0.read(|state| {
            let views = self.0.shared.views()?;
            let rows = state.nodes.iter().map(|(id, node)| {
                let value = |name: &String| Ok(views.attribute(py, id, name)?.map(String::from));
                let values = attributes.iter().map(value).collect::<PyResult<_>>()?;
                let (ledger, cores) = (&node.ledger, node.ledger.capacity.or_zero(ResourceId::CPU) as f64 / 1000.0);
                let used = cores - ledger.free(ResourceId::CPU) as f64 / 1000.0;
                let is_kept = ledger.earmarks > 0 || !node.reservations.is_empty();
                Ok((
                    values,
                    node.name.to_string(),
                    cores,
                    used,
                    ledger.devices.iter().map(device_use).collect(),
                    is_kept,
                ))
            });
            rows.collect()
        })
    }
}
