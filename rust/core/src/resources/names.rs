use rustc_hash::FxHashMap;

use crate::{Error, Name};

const MAX_NAMES: usize = 1024;
const BUILT_IN: [&str; 3] = ["cpu", "memory", "moorage/gpu"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceId(pub(super) u16);

impl ResourceId {
    pub const CPU: Self = Self(0);
    pub const MEMORY: Self = Self(1);
    /// Shares of devices, summed. Queues are charged it; no ask or node names it.
    pub const DEVICE: Self = Self(2);

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn unit(self) -> Unit {
        if self == Self::CPU || self == Self::DEVICE { Unit::Thousandth } else { Unit::One }
    }
}

/// What an integer amount counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    One,
    Thousandth,
}

impl Unit {
    pub fn of(canonical_name: &str) -> Self {
        BUILT_IN.iter().position(|&name| name == canonical_name).map_or(Self::One, |id| ResourceId(id as u16).unit())
    }

    pub fn per_one(self) -> i64 {
        match self {
            Self::One => 1,
            Self::Thousandth => 1000,
        }
    }
}

pub fn canonical_name(name: &str) -> &str {
    if name == "vcore" { "cpu" } else { name }
}

#[derive(Clone, Debug)]
pub struct ResourceNames {
    names: Vec<Name>,
    ids: FxHashMap<Name, ResourceId>,
    alphabetical: Vec<ResourceId>,
}

impl Default for ResourceNames {
    fn default() -> Self {
        let mut names = Self { names: Vec::new(), ids: FxHashMap::default(), alphabetical: Vec::new() };
        for name in BUILT_IN {
            names.push(name.into());
        }
        names
    }
}

impl ResourceNames {
    pub fn get(&self, name: &str) -> Option<ResourceId> {
        match name {
            "cpu" | "vcore" => Some(ResourceId::CPU),
            "memory" => Some(ResourceId::MEMORY),
            _ => self.ids.get(name).copied(),
        }
    }

    pub fn intern(&mut self, name: &str) -> Result<ResourceId, Error> {
        match self.get(name) {
            Some(id) => Ok(id),
            None if self.names.len() < MAX_NAMES => Ok(self.push(name.into())),
            None => Err(Error::Invalid(format!("resource '{name}' is past the limit of {MAX_NAMES} resource names"))),
        }
    }

    pub fn name(&self, id: ResourceId) -> &Name {
        &self.names[id.index()]
    }

    pub fn alphabetical(&self) -> &[ResourceId] {
        &self.alphabetical
    }

    fn push(&mut self, name: Name) -> ResourceId {
        let id = ResourceId(self.names.len() as u16);
        let place = self.alphabetical.partition_point(|&other| *self.name(other) < name);
        self.alphabetical.insert(place, id);
        self.ids.insert(name.clone(), id);
        self.names.push(name);
        id
    }
}
