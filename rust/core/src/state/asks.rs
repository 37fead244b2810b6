//! The asks, by id and by key.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::arena::Arena;
use crate::prelude::*;

#[derive(Clone, Debug, Default, derive_more::Index, derive_more::IndexMut)]
pub struct Asks {
    #[index]
    #[index_mut]
    asks: Arena<AskId, Ask>,
    /// A map would hold each key a second time, and be seven times the size.
    by_key: HashTable<AskId>,
}

fn hash(key: &str) -> u64 {
    FxBuildHasher.hash_one(key)
}

impl Asks {
    pub fn find(&self, key: &str) -> Option<AskId> {
        self.by_key.find(hash(key), |&ask| self.asks[ask].key == key).copied()
    }

    pub fn get(&self, ask: AskId) -> Option<&Ask> {
        self.asks.get(ask)
    }

    pub fn iter(&self) -> impl Iterator<Item = (AskId, &Ask)> {
        self.asks.iter()
    }

    pub fn ids(&self) -> Vec<AskId> {
        self.asks.ids()
    }

    pub(super) fn is_index_whole(&self) -> bool {
        self.by_key.len() == self.asks.len()
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.asks.reserve(more);
        self.by_key.reserve(more, |&ask| hash(&self.asks[ask].key));
    }

    /// No other ask may have its key.
    #[inline]
    pub(crate) fn insert(&mut self, ask: Ask) -> AskId {
        let (of_key, id) = (hash(&ask.key), self.asks.insert(ask));
        *self.by_key.insert_unique(of_key, id, |&ask| hash(&self.asks[ask].key)).get()
    }

    pub(crate) fn remove(&mut self, id: AskId) {
        let listed = self.by_key.find_entry(hash(&self.asks.remove(id).key), |&ask| ask == id);
        listed.expect("every ask is listed by its key").remove();
    }
}
