//! What `Cycle.pending` and `Cycle.running` return: a sequence that is filled only as far as it is read.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use moorage_core::arena::JobId;
use moorage_core::engine::{Listing, Standing};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PySlice};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashSet;

use super::{Cycle, Job};

/// Jobs in order of arrival, as they stood when the sequence was made.
#[pyclass(frozen, sequence, module = "moorage")]
pub struct Jobs {
    cycle: Py<Cycle>,
    length: usize,
    /// The listing, and the jobs that have been read from it.
    read: Mutex<(Listing, Vec<JobId>)>,
}

impl Jobs {
    pub(super) fn new(cycle: &Bound<'_, Cycle>, standing: Standing) -> PyResult<Self> {
        let listing = cycle.get().access.with_host(cycle.py(), |engine, host| engine.list_jobs(host, standing))?;
        Ok(Self { cycle: cycle.clone().unbind(), length: listing.length, read: Mutex::new((listing, Vec::new())) })
    }

    fn get(&self, py: Python<'_>, index: usize) -> PyResult<Option<Py<Job>>> {
        let id = self.cycle.get().access.with(|owned| {
            let (listing, ids) = &mut *self.read.lock().unwrap_or_else(PoisonError::into_inner);
            let missing = (index + 1).min(self.length).saturating_sub(ids.len());
            ids.extend(std::iter::from_fn(|| owned.engine.next_job(listing)).take(missing));
            Ok(ids.get(index).copied())
        })?;
        id.map(|id| self.cycle.get().view(py, id)).transpose()
    }

    fn list<'py>(&self, py: Python<'py>, indexes: impl Iterator<Item = usize>) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, indexes.map(|index| self.get(py, index)).collect::<PyResult<Vec<_>>>()?)
    }

    fn all<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.list(py, 0..self.__len__()?)
    }
}

#[pymethods]
impl Jobs {
    fn __len__(&self) -> PyResult<usize> {
        self.cycle.get().access.with(|_| Ok(self.length))
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, length) = (index.py(), self.__len__()? as isize);
        if let Ok(slice) = index.cast::<PySlice>() {
            let it = slice.indices(length)?;
            return self
                .list(py, (0..it.slicelength).map(|n| (it.start + n as isize * it.step) as usize))
                .map(Bound::into_any);
        }
        let index: isize = index.extract()?;
        let index = usize::try_from(if index < 0 { index + length } else { index }).ok();
        let job = index.map(|index| self.get(py, index)).transpose()?.flatten();
        job.map(|job| job.into_bound(py).into_any()).ok_or_else(|| PyIndexError::new_err("job index out of range"))
    }

    fn __iter__(this: Py<Self>) -> JobIterator {
        JobIterator { jobs: this, next: AtomicUsize::new(0) }
    }

    /// A gang that can grow is in both of a cycle's lists, and is joined once.
    fn __add__<'py>(&self, other: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        let all = self.all(other.py())?;
        let mut listed = FxHashSet::default();
        if other.is_instance_of::<Self>() {
            listed.extend(all.iter().map(|job| job.as_ptr()));
        }
        for job in other.try_iter()? {
            let job = job?;
            if !listed.contains(&job.as_ptr()) {
                all.append(job)?;
            }
        }
        Ok(all)
    }

    fn __radd__<'py>(&self, other: &Bound<'py, PyList>) -> PyResult<Bound<'py, PyAny>> {
        other.add(self.all(other.py())?)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        other.eq(self.all(other.py())?)
    }

    fn __repr__(&self) -> String {
        format!("<{} job(s)>", self.length)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.cycle)
    }
}

/// What `Cycle.may_fit` returns. A job that it passes over gets no view, which is most of the cost of a refusal.
#[pyclass(frozen, module = "moorage._core")]
pub struct JobsThatMayFit {
    cycle: Py<Cycle>,
    listing: Mutex<Listing>,
}

impl JobsThatMayFit {
    pub(super) fn new(cycle: &Bound<'_, Cycle>, after: Option<JobId>) -> PyResult<Self> {
        let listing = cycle.get().access.with_host(cycle.py(), |engine, host| {
            let mut listing = engine.list_jobs(host, Standing::Pending)?;
            after.into_iter().for_each(|job| engine.skip_through(&mut listing, job));
            Ok(listing)
        })?;
        Ok(Self { cycle: cycle.clone().unbind(), listing: Mutex::new(listing) })
    }
}

#[pymethods]
impl JobsThatMayFit {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Py<Job>>> {
        let cycle = self.cycle.get();
        let id = cycle.access.with(|owned| {
            Ok(owned.engine.next_that_may_fit(&mut self.listing.lock().unwrap_or_else(PoisonError::into_inner)))
        })?;
        id.map(|id| cycle.view(py, id)).transpose()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.cycle)
    }
}

#[pyclass(frozen, module = "moorage._core")]
struct JobIterator {
    jobs: Py<Jobs>,
    next: AtomicUsize,
}

#[pymethods]
impl JobIterator {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Py<Job>>> {
        self.jobs.get().get(py, self.next.fetch_add(1, Ordering::Relaxed))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.jobs)
    }
}
