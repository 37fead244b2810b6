//! The values of the node attributes that gangs keep within.

use std::collections::BTreeMap;

use crate::Name;
use crate::arena::{NodeId, SecondaryMap};

/// Attributes belong to the host, which reports only those that a gang has named.
#[derive(Clone, Debug, Default)]
pub struct Topologies(BTreeMap<Name, SecondaryMap<NodeId, Option<Name>>>);

impl Topologies {
    pub fn attributes(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn domain(&self, attribute: &str, node: NodeId) -> Option<&Name> {
        self.0.get(attribute)?.get(node)?.as_ref()
    }

    /// Returns whether the attribute is new.
    pub(crate) fn track(&mut self, attribute: Name) -> bool {
        let is_new = !self.0.contains_key(&attribute);
        self.0.entry(attribute).or_default();
        is_new
    }

    pub(crate) fn set(&mut self, attribute: &Name, node: NodeId, domain: Option<Name>) {
        *self.0.entry(attribute.clone()).or_default().entry(node) = domain;
    }
}
