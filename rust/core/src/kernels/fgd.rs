//! Fragmentation gradient descent (Weng et al., USENIX ATC 2023).

use smallvec::{SmallVec, smallvec};

use super::NodeAmounts;
use crate::ask::Demand;
use crate::devices::{self, Device, Gpu, Picks, WHOLE};
use crate::resources::ResourceId;

/// A size of ask that is expected, and how many of it.
#[derive(Clone, Debug)]
pub struct Typical {
    pub cpu: i64,
    pub gpu: Gpu,
    pub count: i64,
}

#[derive(Clone, Debug)]
pub struct Fgd {
    /// An ask without devices can use none of a node's shares, wherever this one goes; it only adds to `total`.
    wanting_devices: Vec<Typical>,
    total: i64,
}

/// The devices that a typical ask could use, and what is free on them.
#[derive(Clone, Copy, Default)]
struct Usable {
    devices: i64,
    share: i64,
}

impl Usable {
    fn add(&mut self, typical: &Typical, free: i64, times: i64) {
        let times = times * i64::from(free >= typical.gpu.share);
        self.devices += times;
        self.share += times * free;
    }

    fn worth(self, typical: &Typical, cpu: i64) -> i64 {
        if cpu >= typical.cpu && self.devices >= typical.gpu.count.into() { typical.count * self.share } else { 0 }
    }
}

impl Fgd {
    pub fn new(mut typical: Vec<Typical>) -> Self {
        let total = typical.iter().map(|typical| typical.count).sum::<i64>().max(1);
        typical.retain(|typical| typical.gpu.count > 0);
        Self { wanting_devices: typical, total }
    }

    /// The best score, and the devices that give it.
    pub(super) fn best(&self, demand: &Demand, node: &impl NodeAmounts) -> (i64, Picks) {
        let devices = node.devices();
        let options = options(devices, &demand.gpu);
        let free: SmallVec<[i64; 16]> = devices.iter().map(Device::free_share).collect();
        let cpu_before = node.room(ResourceId::CPU);
        let cpu_after = cpu_before.saturating_sub(demand.charge.or_zero(ResourceId::CPU));
        // Fragmentation is what is free less what is usable, so it grows by the usable lost less the share taken.
        let mut growth: SmallVec<[i64; 8]> = smallvec![-self.total * demand.gpu.total_share(); options.len()];
        for typical in self.wanting_devices.iter().filter(|typical| typical.cpu <= cpu_before) {
            let allowed = |index: usize| typical.gpu.allows(&devices[index].spec.model);
            let mut before = Usable::default();
            (0..free.len()).filter(|&index| allowed(index)).for_each(|index| before.add(typical, free[index], 1));
            for (picks, growth) in options.iter().zip(&mut growth) {
                let mut after = before;
                for index in picks.iter().map(|&index| usize::from(index)).filter(|&index| allowed(index)) {
                    after.add(typical, free[index], -1);
                    after.add(typical, free[index] - demand.gpu.share, 1);
                }
                *growth += before.worth(typical, cpu_before) - after.worth(typical, cpu_after);
            }
        }
        let score = |growth: i64| (100.0 / (1.0 + (growth as f64 / self.total as f64 / 1000.0).exp())) as i64;
        let scored = growth.into_iter().map(score).zip(options);
        scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).unwrap_or_default()
    }
}

/// A share may go on any device that it fits. Of devices that are alike, the first stands for the rest.
fn options(devices: &[Device], gpu: &Gpu) -> SmallVec<[Picks; 8]> {
    if gpu.count != 1 || gpu.share == WHOLE {
        return smallvec![devices::pick(devices, gpu)];
    }
    let mut options = SmallVec::<[Picks; 8]>::new();
    for (index, device) in (0..).zip(devices).filter(|(_, device)| device.fits(gpu)) {
        let alike = |other: &Device| other.free_share() == device.free_share() && other.spec.model == device.spec.model;
        if !options.iter().any(|picks| alike(&devices[usize::from(picks[0])])) {
            options.push(smallvec![index]);
        }
    }
    options
}
