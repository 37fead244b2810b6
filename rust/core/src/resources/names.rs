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

    pub fn all() -> impl Iterator<Item = Self> {
        (0..MAX_NAMES as u16).map(Self)
    }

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

#[derive(Clone, Debug, Default)]
pub struct ResourceSet([u64; MAX_NAMES / 64]);

impl ResourceSet {
    pub fn insert(&mut self, id: ResourceId) {
        self.0[id.index() / 64] |= 1 << (id.index() % 64);
    }

    pub fn contains(&self, id: ResourceId) -> bool {
        self.0[id.index() / 64] >> (id.index() % 64) & 1 == 1
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

#[derive(Clone, Debug)]
pub struct ResourceNames {
    /// By id. The name of a free id is empty.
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
            None if name.is_empty() => Err(Error::Invalid("a resource's name cannot be empty".into())),
            Some(id) => Ok(id),
            None if !self.is_full() => Ok(self.push(name.into())),
            None => Err(Error::Invalid(format!("resource '{name}' is past the limit of {MAX_NAMES} resource names"))),
        }
    }

    pub fn name(&self, id: ResourceId) -> &Name {
        &self.names[id.index()]
    }

    pub fn alphabetical(&self) -> &[ResourceId] {
        &self.alphabetical
    }

    /// One more than the largest id that was ever given out.
    pub fn slots(&self) -> usize {
        self.names.len()
    }

    pub fn is_full(&self) -> bool {
        self.ids.len() == MAX_NAMES
    }

    /// Free all other ids.
    pub fn retain(&mut self, used: &ResourceSet) {
        for id in self.alphabetical.extract_if(.., |id| !used.contains(*id)) {
            self.ids.remove(&std::mem::take(&mut self.names[id.index()]));
        }
    }

    /// Takes the lowest free id, since a `Totals` has an entry for every id up to its highest.
    fn push(&mut self, name: Name) -> ResourceId {
        let free = self.names.iter().position(|name| name.is_empty()).unwrap_or(self.names.len());
        let id = ResourceId(free as u16);
        let place = self.alphabetical.partition_point(|&other| *self.name(other) < name);
        self.alphabetical.insert(place, id);
        self.ids.insert(name.clone(), id);
        self.names.resize(self.names.len().max(free + 1), Name::default());
        self.names[free] = name;
        id
    }
}
