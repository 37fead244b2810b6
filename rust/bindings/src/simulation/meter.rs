//! Allocation, backlog and fragmentation, integrated over time in memory that does not grow with the run.

use std::collections::BTreeSet;

use moorage_core::Name;
use moorage_core::output::Outcome;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use rustc_hash::FxHashMap;

use super::fragmentation::{Class, Fragmentation, NodeUse};
use super::gauge::Gauge;
use crate::gpu::Gpu;
use crate::resources::Resources;
use crate::views::Decision;

const GPU: &str = "moorage/gpu";
const MAX_PERIODS: usize = 128;

/// The integrals and the counts of evictions from the start of the run up to `time`.
#[derive(Clone, IntoPyObject)]
struct Checkpoint {
    time: f64,
    used: Vec<f64>,
    present: Vec<f64>,
    waiting: f64,
    jobs_waiting: f64,
    fragmentation: f64,
    evictions: i64,
    job_evictions: i64,
}

/// Measures a cluster from its first change to its last. Amounts are in thousandths, in the order of `resources`.
#[pyclass(module = "moorage._core")]
pub struct Meter {
    /// This field and the next count members, and the two after them count jobs.
    #[pyo3(get, set)]
    waiting: i64,
    #[pyo3(get, set)]
    evictions: i64,
    #[pyo3(get, set)]
    jobs_waiting: i64,
    #[pyo3(get, set)]
    job_evictions: i64,
    /// The time of the first change, from which `seconds` counts.
    #[pyo3(get)]
    origin: Option<f64>,
    #[pyo3(get)]
    seconds: f64,
    #[pyo3(get)]
    resources: Vec<String>,
    #[pyo3(get)]
    capacity: Vec<i128>,
    gpu_index: usize,
    used: Vec<Gauge>,
    /// The capacity of the nodes that are present, drained ones included.
    present: Vec<Gauge>,
    queues: FxHashMap<Name, Vec<Gauge>>,
    nodes: Vec<NodeUse>,
    node_indexes: FxHashMap<Name, usize>,
    fragmentation: Fragmentation,
    waiting_area: f64,
    jobs_waiting_area: f64,
    fragmentation_area: f64,
    step: f64,
    /// One at each multiple of `step`.
    checkpoints: Vec<Checkpoint>,
}

#[pymethods]
impl Meter {
    /// A node is its name, resources, number of GPUs and their model. A class is a job's CPU, GPUs and weight.
    #[new]
    fn new(nodes: Vec<(String, Bound<'_, Resources>, u16, String)>, classes: Vec<(i128, Bound<'_, Gpu>, i64)>) -> Self {
        let names = nodes.iter().flat_map(|(_, resources, ..)| resources.get().thousandths()).map(|(name, _)| name);
        let resources: Vec<_> = names.chain([GPU]).collect::<BTreeSet<_>>().into_iter().map(String::from).collect();
        let classes =
            classes.iter().map(|(cpu, gpu, weight)| Class { cpu: *cpu, gpu: gpu.get().0.clone(), weight: *weight });
        let gauges = vec![Gauge::default(); resources.len()];
        let mut meter = Self {
            waiting: 0,
            evictions: 0,
            jobs_waiting: 0,
            job_evictions: 0,
            origin: None,
            seconds: 0.0,
            gpu_index: resources.partition_point(|name| name.as_str() < GPU),
            resources,
            capacity: Vec::new(),
            used: gauges.clone(),
            present: gauges,
            queues: FxHashMap::default(),
            nodes: Vec::new(),
            node_indexes: FxHashMap::default(),
            fragmentation: Fragmentation::new(classes.collect(), nodes.len()),
            waiting_area: 0.0,
            jobs_waiting_area: 0.0,
            fragmentation_area: 0.0,
            step: 1.0,
            checkpoints: Vec::new(),
        };
        for (name, resources, gpus, model) in nodes {
            let (cpu_capacity, devices) = (cpu_of(resources.get()), vec![Gauge::default(); gpus.into()]);
            meter.node_indexes.insert(name.into(), meter.nodes.len());
            meter.nodes.push(NodeUse {
                cpu_capacity,
                model: model.into(),
                cpu: Gauge::default(),
                devices,
                is_present: true,
            });
            meter.change_capacity(resources.get(), gpus.into(), 1);
        }
        meter.capacity = meter.present.iter().map(|gauge| gauge.level).collect();
        let first = meter.checkpoint(0.0);
        meter.checkpoints.push(first);
        meter
    }

    /// The GPUs of all the nodes, present or not.
    #[getter]
    fn gpu_capacity(&self) -> i128 {
        self.capacity[self.gpu_index]
    }

    /// The GPUs that are allocated now.
    #[getter]
    fn gpu(&self) -> i128 {
        self.used[self.gpu_index].level
    }

    /// Integrate the current values up to `now`. Call this before changing them.
    fn advance_to(&mut self, now: f64) {
        let end = now - *self.origin.get_or_insert(now);
        if end <= self.seconds {
            return;
        }
        while self.checkpoints.len() as f64 * self.step <= end {
            let next = self.checkpoint(self.checkpoints.len() as f64 * self.step);
            self.checkpoints.push(next);
            if self.checkpoints.len() > MAX_PERIODS {
                self.checkpoints = std::mem::take(&mut self.checkpoints).into_iter().step_by(2).collect();
                self.step *= 2.0;
            }
        }
        let elapsed = end - self.seconds;
        self.waiting_area += elapsed * self.waiting as f64;
        self.jobs_waiting_area += elapsed * self.jobs_waiting as f64;
        self.fragmentation_area += elapsed * self.fragmentation.milli(&self.nodes);
        self.seconds = end;
    }

    /// Record that members of one size have started or, with `sign` -1, stopped. Returns the change in `gpu`.
    fn record_usage(
        &mut self,
        resources: &Resources,
        gpu: &Gpu,
        allocations: &Bound<'_, PyList>,
        queue: &str,
        sign: i64,
    ) -> PyResult<i64> {
        let (now, members) = (self.seconds, sign * allocations.len() as i64);
        let gpus = members * gpu.0.total_share();
        self.charge(resources, members, gpus, queue);
        let (cpu, share) = (i128::from(sign) * cpu_of(resources), i128::from(sign * gpu.0.share));
        for allocation in allocations {
            let decision = &allocation.cast::<Decision>()?.get().0;
            let index = self.index_of(decision.node.as_deref().unwrap_or_default())?;
            let node = &mut self.nodes[index];
            node.cpu.add(cpu, now);
            if let Outcome::Allocation { devices } = &decision.outcome {
                devices.iter().for_each(|&device| node.devices[usize::from(device)].add(share, now));
            }
            if !node.devices.is_empty() {
                self.fragmentation.note_change(index);
            }
        }
        Ok(gpus)
    }

    /// Like `record_usage` for one pod, which need not have had a decision. It uses `share` of each of `devices`.
    fn record_pod(
        &mut self,
        resources: &Resources,
        place: (String, Vec<usize>),
        share: i64,
        queue: &str,
        sign: i64,
    ) -> PyResult<()> {
        let (index, devices) = (self.index_of(&place.0)?, place.1);
        self.charge(resources, sign, sign * share * devices.len() as i64, queue);
        let node = &mut self.nodes[index];
        node.cpu.add(i128::from(sign) * cpu_of(resources), self.seconds);
        for device in devices {
            if let Some(gauge) = node.devices.get_mut(device) {
                gauge.add((sign * share).into(), self.seconds);
            }
        }
        if !node.devices.is_empty() {
            self.fragmentation.note_change(index);
        }
        Ok(())
    }

    /// Record that a node has joined or left. Before the first arrival, this does not start the clock.
    fn record_node(&mut self, name: &str, resources: &Resources, present: bool, now: f64) -> PyResult<()> {
        if self.origin.is_some() {
            self.advance_to(now);
        }
        let index = self.index_of(name)?;
        self.nodes[index].is_present = present;
        self.change_capacity(resources, self.nodes[index].devices.len(), if present { 1 } else { -1 });
        self.fragmentation.note_change(index);
        Ok(())
    }

    /// The mean and the peak allocation of each resource: to a queue and its descendants, or to everything.
    #[pyo3(signature = (queue=None))]
    fn usage(&self, queue: Option<&str>) -> Vec<(f64, i128)> {
        let unused = vec![Gauge::default(); self.used.len()];
        let gauges = queue.map_or(&self.used, |path| self.queues.get(path).unwrap_or(&unused));
        gauges.iter().map(|gauge| (gauge.mean(self.seconds), gauge.peak())).collect()
    }

    fn mean_capacity(&self) -> Vec<f64> {
        self.present.iter().map(|gauge| gauge.mean(self.seconds)).collect()
    }

    fn mean_fragmentation(&mut self) -> f64 {
        if self.seconds > 0.0 { self.fragmentation_area / self.seconds } else { self.fragmentation.milli(&self.nodes) }
    }

    /// The mean allocation of each node's CPU and of its devices.
    fn node_means(&self) -> Vec<(f64, Vec<f64>)> {
        let mean = |gauge: &Gauge| gauge.mean(self.seconds);
        self.nodes.iter().map(|node| (mean(&node.cpu), node.devices.iter().map(mean).collect())).collect()
    }

    /// At equal intervals, and then at the end.
    fn checkpoints(&mut self) -> Vec<Checkpoint> {
        let last = self.checkpoint(self.seconds);
        self.checkpoints.iter().filter(|each| each.time < self.seconds).cloned().chain([last]).collect()
    }
}

impl Meter {
    fn index_of(&self, node: &str) -> PyResult<usize> {
        self.node_indexes.get(node).copied().ok_or_else(|| PyKeyError::new_err(node.to_owned()))
    }

    /// Add `members` times `resources`, and `gpus`, to the total and to a queue and its ancestors.
    fn charge(&mut self, resources: &Resources, members: i64, gpus: i64, queue: &str) {
        let amounts = resources.thousandths().filter(|&(name, _)| name != GPU);
        let amounts = amounts.map(|(name, amount)| (name, amount * i128::from(members))).chain([(GPU, gpus.into())]);
        for (name, amount) in amounts.filter(|&(_, amount)| amount != 0) {
            let Some(index) = self.resources.iter().position(|known| known == name) else { continue };
            self.used[index].add(amount, self.seconds);
            let mut path = queue;
            while let Some((parent, _)) = path.rsplit_once('.') {
                let gauges = self.queues.entry(path.into()).or_insert_with(|| vec![Gauge::default(); self.used.len()]);
                gauges[index].add(amount, self.seconds);
                path = parent;
            }
        }
    }

    fn change_capacity(&mut self, resources: &Resources, gpus: usize, sign: i128) {
        for (name, amount) in resources.thousandths().chain([(GPU, gpus as i128 * 1000)]) {
            if let Some(index) = self.resources.iter().position(|known| known == name) {
                self.present[index].add(sign * amount, self.seconds);
            }
        }
    }

    fn checkpoint(&mut self, time: f64) -> Checkpoint {
        let (elapsed, areas) =
            (time - self.seconds, |gauges: &[Gauge]| gauges.iter().map(|it| it.area(time)).collect());
        Checkpoint {
            time,
            used: areas(&self.used),
            present: areas(&self.present),
            waiting: self.waiting_area + elapsed * self.waiting as f64,
            jobs_waiting: self.jobs_waiting_area + elapsed * self.jobs_waiting as f64,
            fragmentation: self.fragmentation_area + elapsed * self.fragmentation.milli(&self.nodes),
            evictions: self.evictions,
            job_evictions: self.job_evictions,
        }
    }
}

fn cpu_of(resources: &Resources) -> i128 {
    resources.thousandths().find(|&(name, _)| name == "cpu").map_or(0, |(_, amount)| amount)
}
