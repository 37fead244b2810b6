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
    /// Further memory, in thousandths of what the device has.
    pub memory_share: i64,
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
    pub memory_share: i64,
    pub asks: i64,
}

impl DeviceUse {
    pub fn add(&mut self, gpu: &Gpu, times: i64) {
        self.share += gpu.share * times;
        self.memory += i128::from(gpu.memory) * i128::from(times);
        self.memory_share += gpu.memory_share * times;
        self.asks += times;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    pub spec: DeviceSpec,
    /// Includes `releasing`.
    pub used: DeviceUse,
    pub releasing: DeviceUse,
    /// What pipelined asks and holds will use.
    pub earmarked: DeviceUse,
}

impl Device {
    pub fn idle(spec: DeviceSpec) -> Self {
        Self { spec, used: DeviceUse::default(), releasing: DeviceUse::default(), earmarked: DeviceUse::default() }
    }

    /// What is used, plus what earmarks need beyond what is being released.
    fn taken(&self, part: impl Fn(&DeviceUse) -> i128) -> i128 {
        part(&self.used)
            + if self.earmarked.asks == 0 { 0 } else { (part(&self.earmarked) - part(&self.releasing)).max(0) }
    }

    fn memory_for(&self, bytes: i128, share: i64) -> i128 {
        bytes + if share == 0 { 0 } else { i128::from(self.spec.memory) * i128::from(share) / i128::from(WHOLE) }
    }

    fn asks(&self) -> i64 {
        self.taken(|it| it.asks.into()) as i64
    }

    /// Nothing is free on a device that is unhealthy or overcommitted.
    pub fn free_share(&self) -> i64 {
        let usable = self.spec.healthy && (self.spec.memory == 0 || self.free_memory() >= 0);
        if usable { (WHOLE - self.taken(|it| it.share.into()) as i64).max(0) } else { 0 }
    }

    pub fn free_memory(&self) -> i128 {
        i128::from(self.spec.memory) - self.taken(|it| self.memory_for(it.memory, it.memory_share))
    }

    pub fn free_slots(&self) -> Option<i64> {
        self.spec.slots.map(|slots| slots - self.asks())
    }

    fn has_memory_for(&self, gpu: &Gpu) -> bool {
        self.free_memory() >= self.memory_for(gpu.memory.into(), gpu.memory_share)
            && self.taken(|it| it.memory_share.into()) as i64 + gpu.memory_share <= WHOLE
    }

    /// An ask for a whole device shares it with no other, not even one that wants only memory.
    #[inline]
    pub fn fits(&self, gpu: &Gpu) -> bool {
        self.free_share() >= gpu.share.max(1)
            && (gpu.share < WHOLE || self.asks() == 0)
            && ((gpu.memory, gpu.memory_share) == (0, 0) || self.has_memory_for(gpu))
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
/// Work that already runs must be put somewhere, so if too few fit, the emptiest of the others make up the count.
pub fn pick(devices: &[Device], gpu: &Gpu) -> Picks {
    if gpu.count == 0 {
        return Picks::new();
    }
    let rank = |(device, index): (&Device, u16)| {
        let free = (device.free_share(), device.free_memory());
        if device.fits(gpu) { (false, free, index) } else { (true, (-free.0, -free.1), index) }
    };
    let mut ranked: SmallVec<[_; 8]> = devices.iter().zip(0..).map(rank).collect();
    ranked.sort_unstable();
    let mut picks: Picks = ranked.iter().take(gpu.count.into()).map(|&(.., index)| index).collect();
    picks.sort_unstable();
    picks
}
