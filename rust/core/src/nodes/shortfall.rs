//! How far a node is from having room for several asks of one size.

use super::Ledger;
use crate::ask::{Demand, LedgerState};
use crate::devices;
use crate::resources::ResourceId;

impl Ledger {
    /// The least of each resource that must be freed before `count` asks of this size fit.
    pub fn shortfall_for(&self, demand: &Demand, count: u32) -> Vec<(ResourceId, i128)> {
        let lack = |(resource, amount): (ResourceId, i64)| {
            (resource, i128::from(amount) * i128::from(count) - i128::from(self.room(resource)))
        };
        let mut lacking: Vec<_> = demand.needs.iter().map(lack).filter(|&(_, amount)| amount > 0).collect();
        // Enough may be free in sum, but on the wrong devices.
        if lacking.iter().all(|&(it, _)| it != ResourceId::DEVICE) && !self.has_devices_for(demand, count) {
            lacking.push((ResourceId::DEVICE, 1));
        }
        lacking
    }

    fn has_devices_for(&self, demand: &Demand, count: u32) -> bool {
        let mut ledger = std::borrow::Cow::Borrowed(self);
        demand.gpu.count == 0
            || (1..=count).all(|number| {
                let fits = devices::missing(&ledger.devices, &demand.gpu) == 0;
                if fits && number < count {
                    let picks = devices::pick(&ledger.devices, &demand.gpu);
                    ledger.to_mut().add(demand, &picks, LedgerState::Allocated, 1);
                }
                fits
            })
    }
}
