//! What built-in plugins have signed during one call, shared between asks that they cannot tell apart.

use moorage_core::arena::{PluginId, SecondaryMap};
use moorage_core::host::PluginSignature;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct SignatureCache {
    /// By address. Each object is held, so that no other can come to have its address.
    places: FxHashMap<usize, (Py<PyAny>, usize)>,
    marks: Vec<SecondaryMap<PluginId, Option<PluginSignature>>>,
    /// The arrival of the ask that is being signed, and its place if it has twins.
    current: Option<(u64, Option<usize>)>,
}

impl SignatureCache {
    pub fn is_at(&self, arrival: u64) -> bool {
        self.current.is_some_and(|(current, _)| current == arrival)
    }

    pub fn go_to(&mut self, arrival: u64, twin: Option<Py<PyAny>>) {
        let next = self.marks.len();
        let place = twin.map(|twin| self.places.entry(twin.as_ptr().addr()).or_insert((twin, next)).1);
        self.marks.resize_with(self.places.len(), SecondaryMap::default);
        self.current = Some((arrival, place));
    }

    pub fn mark(&self, plugin: PluginId) -> Option<PluginSignature> {
        *self.marks[self.current?.1?].get(plugin)?
    }

    pub fn remember(&mut self, plugin: PluginId, mark: PluginSignature) {
        if let Some((_, Some(place))) = self.current {
            *self.marks[place].entry(plugin) = Some(mark);
        }
    }
}
