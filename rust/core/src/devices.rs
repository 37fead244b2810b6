//! GPUs: what an ask wants of them, and the ledger that each one keeps.

use smallvec::SmallVec;

use crate::Name;

/// The share of a whole device.
pub const WHOLE: i64 = 1000;
pub const MAX_DEVICES: usize = 1024;

/// Indexes into a node's devices, ascending.
pub type Picks = SmallVec<[u16; 8]>;

/// `count` distinct devices, with `share` and `memory` of each. No `models` means any.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpu {
    pub count: u16,
    pub share: i64,
    pub memory: i64,
    pub models: Vec<Name>,
}

impl Gpu {
    pub fn total_share(&self) -> i64 {
        i64::from(self.count) * self.share
    }

    pub fn allows(&self, model: &Name) -> bool {
        self.models.is_empty() || self.models.contains(model)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceSpec {
    pub model: Name,
    pub memory: i64,
    /// How many asks may share the device.
    pub slots: Option<i64>,
    pub healthy: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceUse {
    pub share: i64,
    pub memory: i128,
    pub asks: i64,
}

impl DeviceUse {
    pub fn add(&mut self, gpu: &Gpu, times: i64) {
        self.share += gpu.share * times;
        self.memory += i128::from(gpu.memory) * i128::from(times);
        self.asks += times;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    pub spec: DeviceSpec,
    pub used: DeviceUse,
}

impl Device {
    pub fn idle(spec: DeviceSpec) -> Self {
        Self { spec, used: DeviceUse::default() }
    }

    /// Nothing is free on a device that is unhealthy or overcommitted.
    pub fn free_share(&self) -> i64 {
        let usable = self.spec.healthy && (self.spec.memory == 0 || self.free_memory() >= 0);
        if usable { (WHOLE - self.used.share).max(0) } else { 0 }
    }

    pub fn free_memory(&self) -> i128 {
        i128::from(self.spec.memory) - self.used.memory
    }

    pub fn free_slots(&self) -> Option<i64> {
        self.spec.slots.map(|slots| slots - self.used.asks)
    }

    /// A whole device is exclusive both ways, even towards asks that want only memory.
    pub fn fits(&self, gpu: &Gpu) -> bool {
        self.free_share() >= gpu.share.max(1)
            && (gpu.share < WHOLE || self.used.asks == 0)
            && (gpu.memory == 0 || self.free_memory() >= gpu.memory.into())
            && self.free_slots().is_none_or(|slots| slots > 0)
            && gpu.allows(&self.spec.model)
    }
}

/// How many more devices would have to fit.
pub fn missing(devices: &[Device], gpu: &Gpu) -> usize {
    let wanted = usize::from(gpu.count);
    wanted - devices.iter().filter(|device| device.fits(gpu)).take(wanted).count()
}

/// The fullest devices that fit, lowest index on ties.
///
/// Work that already runs must be booked somewhere, so where too few fit, the emptiest of the others make up the count.
pub fn pick(devices: &[Device], gpu: &Gpu) -> Picks {
    let mut picks: Picks = (0..devices.len() as u16).collect();
    picks.sort_by_key(|&index| {
        let device = &devices[usize::from(index)];
        let free = (device.free_share(), device.free_memory());
        if device.fits(gpu) { (false, free) } else { (true, (-free.0, -free.1)) }
    });
    picks.truncate(gpu.count.into());
    picks.sort_unstable();
    picks
}
