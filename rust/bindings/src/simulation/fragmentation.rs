//! How much free GPU the workload's typical job cannot use, as the FGD paper defines it.

use moorage_core::Name;
use moorage_core::devices::{Gpu, WHOLE};

use super::gauge::Gauge;

/// One size of job, and how many jobs have it.
pub struct Class {
    pub cpu: i128,
    pub gpu: Gpu,
    pub weight: i64,
}

/// What is allocated on a node, in thousandths of a core and of each device.
pub struct NodeUse {
    pub cpu_capacity: i128,
    pub model: Name,
    pub cpu: Gauge,
    pub devices: Vec<Gauge>,
    pub is_present: bool,
}

/// A running total over the nodes. A node's part is recomputed only after it has changed.
pub struct Fragmentation {
    classes: Vec<Class>,
    weight: i64,
    /// For each node, the sum over the classes of their weight times what they cannot use. `None` once it has changed.
    unusable: Vec<Option<i64>>,
    changed: Vec<usize>,
    total: i128,
}

impl Fragmentation {
    pub fn new(classes: Vec<Class>, nodes: usize) -> Self {
        let weight = classes.iter().map(|class| class.weight).sum::<i64>().max(1);
        Self { classes, weight, unusable: vec![None; nodes], changed: (0..nodes).collect(), total: 0 }
    }

    pub fn note_change(&mut self, node: usize) {
        if let Some(unusable) = self.unusable[node].take() {
            self.total -= i128::from(unusable);
            self.changed.push(node);
        }
    }

    /// The whole cluster's fragmentation, in thousandths of a device.
    pub fn milli(&mut self, nodes: &[NodeUse]) -> f64 {
        while let Some(index) = self.changed.pop() {
            let unusable = if nodes[index].is_present { self.unusable_on(&nodes[index]) } else { 0 };
            self.total += i128::from(unusable);
            self.unusable[index] = Some(unusable);
        }
        self.total as f64 / self.weight as f64
    }

    fn unusable_on(&self, node: &NodeUse) -> i64 {
        let free = || node.devices.iter().map(|device| WHOLE - device.level as i64);
        let usable = |Class { cpu, gpu, weight }: &Class| {
            if gpu.count == 0 || *cpu > node.cpu_capacity - node.cpu.level || !gpu.allows(&node.model) {
                return 0;
            }
            let with_room = || free().filter(|&share| share >= gpu.share);
            if with_room().count() < usize::from(gpu.count) { 0 } else { weight * with_room().sum::<i64>() }
        };
        self.weight * free().sum::<i64>() - self.classes.iter().map(usable).sum::<i64>()
    }
}
