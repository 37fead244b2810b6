//! Access to the engine. One call locks it; that call's hooks may read it, and any thread may invalidate.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use moorage_core::arena::PluginId;
use moorage_core::host::Answer;
use moorage_core::state::State;
use moorage_core::{Engine, Name};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::{PyTraverseError, PyVisit};

use crate::errors::{AuditError, ReentryError};
use crate::plugins::{Plugins, PythonHost};
use crate::views::Views;

const HOOKS_ONLY_LOOK: &str = "a hook may look at the scheduler, but not change it or make it decide";

scoped_tls::scoped_thread_local!(static LENT: State);

/// Let the Python that `work` runs read this state.
pub fn lend<T>(state: &State, work: impl FnOnce() -> T) -> T {
    LENT.set(state, work)
}

/// Lock without waiting: waiting could only deadlock or hide a race, so a lock that is taken is an error.
fn try_lock<T>(mutex: &Mutex<T>) -> PyResult<MutexGuard<'_, T>> {
    mutex.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock if LENT.is_set() => ReentryError::new_err(HOOKS_ONLY_LOOK),
        TryLockError::WouldBlock => ReentryError::new_err("the scheduler is in use by another call or thread"),
        TryLockError::Poisoned(_) => AuditError::new_err("the scheduler has broken down in an earlier call"),
    })
}

/// The parts that hooks and other threads use while a call has the engine locked.
#[derive(Default)]
pub struct Shared {
    views: Mutex<Views>,
    invalidations: Mutex<Vec<(PluginId, Option<Name>)>>,
    has_invalidations: AtomicBool,
    /// Tells this scheduler's lent state from that of another one further up the stack.
    state_address: AtomicUsize,
    heartbeat: AtomicUsize,
}

impl Shared {
    /// Show other threads that the engine's owner is not stuck. Only that owner calls this, so no count is lost.
    #[inline]
    pub fn beat(&self) {
        self.heartbeat.store(self.heartbeat().wrapping_add(1), Ordering::Relaxed);
    }

    pub fn heartbeat(&self) -> usize {
        self.heartbeat.load(Ordering::Relaxed)
    }

    pub fn views(&self) -> PyResult<MutexGuard<'_, Views>> {
        try_lock(&self.views)
    }

    pub fn invalidate(&self, plugin: PluginId, node: Option<Name>) {
        self.invalidations.lock().unwrap_or_else(PoisonError::into_inner).push((plugin, node));
        self.has_invalidations.store(true, Ordering::Release);
    }

    pub fn clone_ref(&self, py: Python<'_>) -> PyResult<Self> {
        let invalidations = self.invalidations.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(Self {
            views: Mutex::new(self.views()?.clone_ref(py)),
            has_invalidations: AtomicBool::new(!invalidations.is_empty()),
            invalidations: Mutex::new(invalidations),
            ..Self::default()
        })
    }

    pub fn take_invalidations(&self) -> Vec<(PluginId, Option<Name>)> {
        if !self.has_invalidations.load(Ordering::Acquire) {
            return Vec::new();
        }
        self.has_invalidations.store(false, Ordering::Release);
        std::mem::take(&mut self.invalidations.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub struct Owned {
    pub engine: Engine,
    pub plugins: Plugins,
}

impl Owned {
    /// Make a call that may run hooks.
    pub fn with_host<T>(
        &mut self,
        py: Python<'_>,
        shared: &Shared,
        work: impl FnOnce(&mut Engine, &mut PythonHost) -> Answer<T>,
    ) -> PyResult<T> {
        let mut host = PythonHost::new(py, &mut self.plugins, shared);
        let answer = work(&mut self.engine, &mut host);
        host.outcome(answer)
    }

    /// Drop the views of removed asks. This must run before new asks reuse their slots.
    pub fn forget_dropped(&mut self, shared: &Shared) -> PyResult<()> {
        let mut dropped = self.engine.drain_dropped_asks().peekable();
        if dropped.peek().is_some() {
            let mut views = shared.views()?;
            dropped.for_each(|ask| views.forget_ask(ask));
        }
        Ok(())
    }
}

pub struct Session {
    owned: Mutex<Owned>,
    pub shared: Shared,
    /// Counts the starts and ends of plans, so it is odd while one runs. Only that plan may then change the engine.
    plans: AtomicU64,
}

impl Session {
    pub fn new(engine: Engine, shared: Shared) -> Self {
        let owned = Mutex::new(Owned { engine, plugins: Plugins::default() });
        Self { owned, shared, plans: AtomicU64::new(0) }
    }

    /// Returns the number with which the plan locks the engine.
    pub fn begin_plan(&self) -> u64 {
        self.plans.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn lock_for_plan(&self, plan: u64) -> PyResult<MutexGuard<'_, Owned>> {
        if self.plans.load(Ordering::Relaxed) != plan {
            return Err(ReentryError::new_err("a cycle and its jobs are valid only during their call of plan()"));
        }
        try_lock(&self.owned)
    }

    /// Like `write`, for the call that ends the running plan. It waits for a thread that the plan has left behind.
    pub fn end_plan<T>(&self, py: Python<'_>, work: impl FnOnce(&mut Owned) -> PyResult<T>) -> PyResult<T> {
        let owned = &mut *self.owned.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        self.plans.fetch_add(1, Ordering::Relaxed);
        self.write_locked(py, owned, work)
    }

    /// Lock the engine for one call, then run `unreserve` for the allocations that the call has ended.
    pub fn write<T>(&self, py: Python<'_>, work: impl FnOnce(&mut Owned) -> PyResult<T>) -> PyResult<T> {
        if self.plans.load(Ordering::Relaxed) % 2 == 1 {
            return Err(ReentryError::new_err(HOOKS_ONLY_LOOK));
        }
        self.write_locked(py, &mut *try_lock(&self.owned)?, work)
    }

    fn write_locked<T>(
        &self,
        py: Python<'_>,
        owned: &mut Owned,
        work: impl FnOnce(&mut Owned) -> PyResult<T>,
    ) -> PyResult<T> {
        self.shared.state_address.store(std::ptr::from_ref(owned.engine.state()).addr(), Ordering::Relaxed);
        self.shared.beat();
        owned.engine.start_call();
        let result = work(owned);
        owned.forget_dropped(&self.shared)?;
        let ended = owned.engine.take_to_unreserve();
        if !ended.is_empty() {
            PythonHost::new(py, &mut owned.plugins, &self.shared).run_unreserve(owned.engine.state(), &ended)?;
        }
        result
    }

    pub fn read<T>(&self, work: impl FnOnce(&State) -> PyResult<T>) -> PyResult<T> {
        let is_ours =
            |state: &State| std::ptr::from_ref(state).addr() == self.shared.state_address.load(Ordering::Relaxed);
        if LENT.is_set() && LENT.with(is_ours) { LENT.with(work) } else { work(try_lock(&self.owned)?.engine.state()) }
    }

    /// Visit the Python objects for the garbage collector. A locked part is in use, so it is skipped.
    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.owned.try_lock().map_or(Ok(()), |owned| owned.plugins.traverse(visit))?;
        self.shared.views.try_lock().map_or(Ok(()), |views| views.traverse(visit))
    }

    pub fn clear(&self) {
        if let (Ok(mut owned), Ok(mut views)) = (self.owned.try_lock(), self.shared.views.try_lock()) {
            (owned.engine, owned.plugins, *views) = Default::default();
        }
    }
}
