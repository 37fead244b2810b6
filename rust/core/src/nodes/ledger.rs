//! What one node has, and what is taken of it.

use smallvec::SmallVec;

use crate::ask::{Demand, LedgerState};
use crate::devices::{self, Device, DeviceSpec, WHOLE};
use crate::resources::{Amounts, ResourceId, Totals};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub capacity: Amounts,
    /// Includes `releasing`.
    pub allocated: Totals,
    pub occupied: Totals,
    pub releasing: Totals,
    pub pipelined: Totals,
    pub held: Totals,
    /// How many asks are releasing, and how many are pipelined or have room held.
    pub leaving: i64,
    pub earmarks: i64,
    pub nominal: [i128; 2],
    pub devices: Vec<Device>,
}

impl Ledger {
    /// Negative after a node shrinks, or when recovered work overcommits it.
    #[inline]
    pub fn free(&self, resource: ResourceId) -> i128 {
        if resource == ResourceId::DEVICE {
            return self.free_shares().into();
        }
        i128::from(self.capacity.or_zero(resource)) - self.allocated.get(resource) - self.occupied.get(resource)
    }

    #[inline(never)]
    fn free_shares(&self) -> i64 {
        self.devices.iter().map(Device::free_share).sum()
    }

    /// What no work uses. Unlike `free`, this includes the shares of devices that are earmarked.
    pub fn unused(&self, resource: ResourceId) -> i128 {
        if resource != ResourceId::DEVICE {
            return self.free(resource);
        }
        self.devices.iter().map(|device| i128::from((WHOLE - device.used.share).max(0))).sum()
    }

    /// At most how many asks of this size the node would take if nothing on it was earmarked.
    pub fn places_without_earmarks(&self, demand: &Demand) -> i64 {
        demand.times_within(|resource| i64::try_from(self.unused(resource).max(0)).unwrap_or(i64::MAX))
    }

    /// What a new ask may take: what is free, less what earmarks need beyond the room being released.
    #[inline]
    pub fn room(&self, resource: ResourceId) -> i64 {
        let earmarked = || self.pipelined.get(resource) + self.held.get(resource) - self.releasing.get(resource);
        // Each device's free share already allows for its own earmarks.
        let earmarked = if self.earmarks == 0 || resource == ResourceId::DEVICE { 0 } else { earmarked().max(0) };
        i64::try_from(self.free(resource) - earmarked).unwrap_or(i64::MIN)
    }

    /// The CPU or memory in use, as Kubernetes' score counts it.
    pub fn nominal(&self, resource: ResourceId) -> i64 {
        i64::try_from(self.nominal[resource.index()]).unwrap_or(i64::MAX)
    }

    /// The ledger of this node with nothing on it.
    pub fn emptied(&self) -> Self {
        let devices = self.devices.iter().map(|device| Device::idle(device.spec.clone())).collect();
        Self { capacity: self.capacity.clone(), devices, ..Self::default() }
    }

    /// The capacity, with healthy devices as `ResourceId::DEVICE`.
    pub fn allocatable(&self) -> Amounts {
        let mut allocatable = self.capacity.clone();
        if !self.devices.is_empty() {
            let healthy = self.devices.iter().filter(|device| device.spec.healthy).count();
            allocatable.set(ResourceId::DEVICE, healthy as i64 * WHOLE);
        }
        allocatable
    }

    /// Each resource that `demand` lacks here, and by how much. Devices that do not fit count whole.
    pub fn shortfalls<'a>(&'a self, demand: &'a Demand) -> impl Iterator<Item = (ResourceId, i128)> + 'a {
        let plain = demand.needs.iter().filter(|&(resource, _)| resource != ResourceId::DEVICE);
        let missing_devices = devices::missing(&self.devices, &demand.gpu) as i128;
        plain
            .map(|(resource, amount)| (resource, i128::from(amount) - i128::from(self.room(resource))))
            .chain([(ResourceId::DEVICE, missing_devices * i128::from(WHOLE))])
            .filter(|&(_, shortfall)| shortfall > 0)
    }

    pub fn fits(&self, demand: &Demand) -> bool {
        self.shortfalls(demand).next().is_none()
    }

    /// Whether `demand` would fit if the node were empty.
    pub fn fits_when_empty(&self, demand: &Demand) -> bool {
        let idle = || self.devices.iter().map(|device| Device::idle(device.spec.clone())).collect::<SmallVec<[_; 8]>>();
        demand
            .needs
            .iter()
            .all(|(resource, amount)| resource == ResourceId::DEVICE || amount <= self.capacity.or_zero(resource))
            && (demand.gpu.count == 0 || devices::missing(&idle(), &demand.gpu) == 0)
    }

    /// Add work, or remove it with `times` at -1. Work that is releasing uses its devices until it is gone.
    pub fn add(&mut self, demand: &Demand, picks: &[u16], ledger_state: LedgerState, times: i64) {
        match ledger_state {
            LedgerState::Allocated => self.allocated.add(&demand.charge, times),
            LedgerState::Occupied => self.occupied.add(&demand.charge, times),
            LedgerState::Pipelined | LedgerState::Replacing => self.pipelined.add(&demand.charge, times),
            LedgerState::Held => self.held.add(&demand.charge, times),
            LedgerState::Releasing => {
                self.allocated.add(&demand.charge, times);
                self.releasing.add(&demand.charge, times);
                self.leaving += times;
            }
        }
        let is_there = matches!(ledger_state, LedgerState::Allocated | LedgerState::Occupied | LedgerState::Releasing);
        self.earmarks += if is_there { 0 } else { times };
        for (total, amount) in self.nominal.iter_mut().zip(demand.nominal.once_bound).filter(|_| is_there) {
            *total += i128::from(amount) * i128::from(times);
        }
        for (position, &index) in picks.iter().enumerate() {
            let (device, (gpu, _)) = (&mut self.devices[usize::from(index)], demand.gpu.part_at(position));
            if is_there { &mut device.used } else { &mut device.earmarked }.add(gpu, times);
            if ledger_state == LedgerState::Releasing {
                device.releasing.add(gpu, times);
            }
        }
    }

    /// Devices are known by their index. One of the first `keep` that is no longer reported stays, as unhealthy.
    pub fn set_devices(&mut self, specs: Vec<DeviceSpec>, keep: usize) {
        self.devices.truncate(keep.max(specs.len()));
        self.devices.iter_mut().for_each(|device| device.spec.healthy = false);
        for (index, spec) in specs.into_iter().enumerate() {
            match self.devices.get_mut(index) {
                Some(device) => device.spec = spec,
                None => self.devices.push(Device::idle(spec)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ask::Size;

    fn cpu(amount: i64) -> Demand {
        Demand::new(Size { resources: [(ResourceId::CPU, amount)].into_iter().collect(), ..Size::default() })
    }

    #[test]
    fn pipelined_work_takes_released_room_before_free_room() {
        let mut ledger = Ledger { capacity: cpu(10).resources, ..Ledger::default() };
        ledger.add(&cpu(4), &[], LedgerState::Releasing, 1);
        ledger.add(&cpu(3), &[], LedgerState::Pipelined, 1);
        assert_eq!((ledger.free(ResourceId::CPU), ledger.room(ResourceId::CPU)), (6, 6));
        ledger.add(&cpu(3), &[], LedgerState::Pipelined, 1);
        assert_eq!((ledger.free(ResourceId::CPU), ledger.room(ResourceId::CPU)), (6, 4));
    }

    #[test]
    fn the_largest_amounts_add_up() {
        let mut ledger = Ledger::default();
        ledger.add(&cpu(i64::MAX), &[], LedgerState::Allocated, 3);
        assert_eq!(ledger.free(ResourceId::CPU), -3 * i128::from(i64::MAX));
        assert!(!ledger.fits(&cpu(1)) && ledger.fits(&cpu(0)));
    }
}
