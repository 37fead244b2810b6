//! One id type per kind of object, and the table that it indexes.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slab::Slab;

pub trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(index: usize) -> Self {
                Self(u32::try_from(index).expect("fewer than 2^32 objects"))
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(NodeId, AskId, AppId, QueueId, PartitionId, AccountId, ClassId, PoolId, PluginId, ProfileId, JobId);

/// Slots are reused, so an id must not outlive its object and never settles a tie.
#[derive(Clone, Debug)]
pub struct Arena<I, T> {
    slab: Slab<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self { slab: Slab::new(), id: PhantomData }
    }
}

impl<I: Id, T> Arena<I, T> {
    pub fn insert(&mut self, value: T) -> I {
        I::new(self.slab.insert(value))
    }

    /// Grow to the capacity that single insertions would reach, with at most one reallocation.
    pub fn reserve(&mut self, more: usize) {
        self.slab.reserve((self.len() + more).next_power_of_two() - self.len());
    }

    pub fn remove(&mut self, id: I) -> T {
        self.slab.remove(id.index())
    }

    pub fn get(&self, id: I) -> Option<&T> {
        self.slab.get(id.index())
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.slab.iter().map(|(index, value)| (I::new(index), value))
    }

    pub fn ids(&self) -> Vec<I> {
        self.iter().map(|(id, _)| id).collect()
    }
}

impl<I: Id, T> Index<I> for Arena<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.slab[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Arena<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.slab[id.index()]
    }
}

/// What one part of the engine knows about objects that another part owns.
#[derive(Clone, Debug)]
pub struct SecondaryMap<I, T> {
    values: Vec<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for SecondaryMap<I, T> {
    fn default() -> Self {
        Self { values: Vec::new(), id: PhantomData }
    }
}

impl<I: Id, T: Default> SecondaryMap<I, T> {
    pub fn get(&self, id: I) -> Option<&T> {
        self.values.get(id.index())
    }

    #[inline]
    pub fn entry(&mut self, id: I) -> &mut T {
        #[cold]
        fn grow<T: Default>(values: &mut Vec<T>, length: usize) {
            values.resize_with(length.next_multiple_of(16), T::default);
        }
        if self.values.len() <= id.index() {
            grow(&mut self.values, id.index() + 1);
        }
        &mut self.values[id.index()]
    }

    pub fn take(&mut self, id: I) -> T {
        self.values.get_mut(id.index()).map(std::mem::take).unwrap_or_default()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter()
    }

    pub fn map<U>(&self, convert: impl FnMut(&T) -> U) -> SecondaryMap<I, U> {
        SecondaryMap { values: self.values.iter().map(convert).collect(), id: PhantomData }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values.iter_mut()
    }
}
