//! `Gpu` and `Device`: the one vocabulary for devices, whatever the source.

use moorage_core::devices::{self, DeviceSpec, MAX_DEVICES, WHOLE};
use moorage_core::resources::Unit;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyMapping, PyString, PyTuple, PyType};

use crate::errors::{InputError, QuantityError, quote, unknown_field};
use crate::input::{as_dict, expect, flag, names, text};
use crate::resources::read_quantity;

/// `count` devices with `share` (0 to 1, in thousandths) and `memory` bytes of each. False if `count` is 0.
#[pyclass(frozen, eq, hash, module = "moorage")]
#[derive(PartialEq, Eq, Hash)]
pub struct Gpu(pub devices::Gpu);

fn fraction(share: i64) -> f64 {
    share as f64 / WHOLE as f64
}

fn read_count(value: &Bound<'_, PyAny>) -> PyResult<u16> {
    let count = value.extract().ok().filter(|&count| usize::from(count) <= MAX_DEVICES);
    count.ok_or_else(|| InputError::new_err(format!("count must be from 0 to {MAX_DEVICES}, not {}", quote(value))))
}

fn read_amount(value: &Bound<'_, PyAny>, unit: Unit, what: &str) -> PyResult<i64> {
    match read_quantity(value, unit, what)? {
        ..0 => Err(QuantityError::new_err(format!("{what}: {} is negative", quote(value)))),
        amount => Ok(amount),
    }
}

fn read_share(value: &Bound<'_, PyAny>, what: &str) -> PyResult<i64> {
    let too_large = || format!("{what} is a fraction of one device, such as 0.5 or '500m', not {}", quote(value));
    Some(read_amount(value, Unit::Thousandth, what)?)
        .filter(|&it| it <= WHOLE)
        .ok_or_else(|| QuantityError::new_err(too_large()))
}

/// Read `None`, a `Gpu`, a mapping of its fields, a number of whole devices, or a fraction of one.
pub fn read_gpu(value: &Bound<'_, PyAny>) -> PyResult<devices::Gpu> {
    if value.is_none() {
        return Ok(devices::Gpu::default());
    }
    if let Ok(gpu) = value.cast::<Gpu>() {
        return Ok(gpu.get().0.clone());
    }
    if value.cast::<PyMapping>().is_ok() {
        let fields = as_dict(value, "gpu")?;
        for name in fields.keys() {
            let (name, known) =
                (text(&name, "a field of gpu")?, ["count", "share", "memory", "models", "memory_share"]);
            known.contains(&name).then_some(()).ok_or_else(|| unknown_field(value.py(), name, &known))?;
        }
        return read_gpu(&value.py().get_type::<Gpu>().call((), Some(&fields))?);
    }
    match read_amount(value, Unit::Thousandth, "gpu")? {
        0 => Ok(devices::Gpu::default()),
        share @ ..WHOLE => Ok(devices::Gpu { count: 1, share, ..devices::Gpu::default() }),
        total if total % WHOLE == 0 && total / WHOLE <= MAX_DEVICES as i64 => {
            Ok(devices::Gpu { count: (total / WHOLE) as u16, share: WHOLE, ..devices::Gpu::default() })
        }
        _ => Err(InputError::new_err(format!(
            "gpu must be a fraction of one device or a whole number up to {MAX_DEVICES}, not {}",
            quote(value)
        ))),
    }
}

/// Read a count, a mapping with a `count`, or a list of models and mappings.
pub fn read_devices(value: &Bound<'_, PyAny>) -> PyResult<Vec<DeviceSpec>> {
    let mut specs = Vec::new();
    if value.is_instance_of::<PyInt>() || value.cast::<PyMapping>().is_ok() {
        add_devices(value, &mut specs)?;
        return Ok(specs);
    }
    for item in expect::<Vec<Bound<'_, PyAny>>>(value, "devices", "a count, a mapping or a list")? {
        if specs.len() <= MAX_DEVICES {
            add_devices(&item, &mut specs)?;
        }
    }
    Ok(specs)
}

fn add_devices(value: &Bound<'_, PyAny>, specs: &mut Vec<DeviceSpec>) -> PyResult<()> {
    let (mut spec, mut count) = (DeviceSpec { model: "".into(), memory: 0, slots: None, healthy: true }, 1);
    if value.is_instance_of::<PyInt>() {
        count = read_count(value)?;
    } else if value.is_instance_of::<PyString>() {
        spec.model = expect::<String>(value, "model", "text")?.into();
    } else {
        for (name, value) in as_dict(value, "a device")?.iter().filter(|(_, value)| !value.is_none()) {
            match text(&name, "a field of a device")? {
                "count" => count = read_count(&value)?,
                "model" => spec.model = expect::<String>(&value, "model", "text")?.into(),
                "memory" => spec.memory = read_amount(&value, Unit::One, "a device's memory")?,
                "slots" => spec.slots = Some(read_amount(&value, Unit::One, "slots")?),
                "healthy" => spec.healthy = flag(&value, "healthy")?,
                other => {
                    return Err(unknown_field(value.py(), other, &["count", "model", "memory", "slots", "healthy"]));
                }
            }
        }
    }
    specs.extend(std::iter::repeat_n(spec, count.into()));
    Ok(())
}

getters! { Gpu as it:
    count: u16 = it.0.count;
    share: f64 = fraction(it.0.share);
    memory: i64 = it.0.memory;
    /// Further memory, as a fraction of what each device has.
    memory_share: f64 = fraction(it.0.memory_share);
}

#[pymethods]
impl Gpu {
    /// Without a `share`, it takes whole devices, or only memory if that is given.
    #[new]
    #[pyo3(signature = (count=None, share=None, memory=None, models=None, memory_share=None))]
    #[pyo3(text_signature = "(count=1, share=None, memory=0, models=None, memory_share=0)")]
    fn new(
        count: Option<&Bound<'_, PyAny>>,
        share: Option<&Bound<'_, PyAny>>,
        memory: Option<&Bound<'_, PyAny>>,
        models: Option<&Bound<'_, PyAny>>,
        memory_share: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let count = count.map_or(Ok(1), read_count)?;
        let memory = memory.map_or(Ok(0), |memory| read_amount(memory, Unit::One, "the memory of a gpu"))?;
        let memory_share = memory_share.map_or(Ok(0), |share| read_share(share, "memory_share"))?;
        let whole = i64::from((memory, memory_share) == (0, 0)) * WHOLE;
        let share = share.map_or(Ok(whole), |share| read_share(share, "share"))?;
        let mut models = models.map_or(Ok(Vec::new()), |models| names(models, "models"))?;
        models.sort_unstable();
        models.dedup();
        Ok(Self(if count == 0 {
            devices::Gpu::default()
        } else {
            devices::Gpu { count, share, memory, memory_share, models, parts: Vec::new() }
        }))
    }

    /// Requests that may share devices with one another, such as those of a pod's containers.
    #[classmethod]
    fn _of_parts(_class: &Bound<'_, PyType>, parts: Vec<PyRef<'_, Self>>) -> PyResult<Self> {
        let count: usize = parts.iter().map(|part| usize::from(part.0.count)).sum();
        if count > MAX_DEVICES || parts.iter().any(|part| !part.0.parts.is_empty()) {
            return Err(InputError::new_err(format!(
                "the parts must be plain, and want {MAX_DEVICES} devices at most"
            )));
        }
        Ok(Self(devices::Gpu::of_parts(parts.iter().map(|part| part.0.clone()).collect())))
    }

    #[getter]
    fn _parts(&self) -> Vec<Self> {
        self.0.parts.iter().cloned().map(Self).collect()
    }

    /// The indexes of the first of these devices that fit, as `choose_devices` returns them, or `None`.
    fn _first_of(&self, devices: Vec<PyRef<'_, Device>>) -> Option<Vec<usize>> {
        let ledgers: Vec<_> = devices.iter().map(|it| it.device.clone()).collect();
        let places = devices::first_by(&ledgers, &self.0, |place| place)?;
        Some(places.into_iter().map(|place| devices[usize::from(place)].index).collect())
    }

    /// The models that will do, sorted; empty for any.
    #[getter]
    fn models<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.models.iter().map(|model| &**model))
    }

    fn __bool__(&self) -> bool {
        self.0.count > 0
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (count, share, memory) = (self.count(), self.share(), self.memory());
        let more =
            if self.0.memory_share > 0 { format!(", memory_share={}", self.memory_share()) } else { String::new() };
        Ok(format!("Gpu(count={count}, share={share}, memory={memory}, models={}{more})", self.models(py)?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        if !self.0.parts.is_empty() {
            return Ok((py.get_type::<Self>().getattr("_of_parts")?, (self._parts(),).into_pyobject(py)?));
        }
        let fields = (self.count(), self.share(), self.memory(), self.models(py)?, self.memory_share());
        Ok((py.get_type::<Self>().into_any(), fields.into_pyobject(py)?))
    }
}

/// A snapshot of one GPU. Two are equal if they have the same index, kind and use.
#[pyclass(frozen, eq, hash, module = "moorage")]
#[derive(PartialEq, Eq, Hash)]
pub struct Device {
    #[pyo3(get)]
    pub index: usize,
    pub device: devices::Device,
}

getters! { Device as it:
    model: &str = &it.device.spec.model;
    healthy: bool = it.device.spec.healthy;
    memory: i64 = it.device.spec.memory;
    /// From 0 to 1; 0 on a device that is unhealthy or overcommitted.
    free_share: f64 = fraction(it.device.free_share());
    free_memory: i128 = it.device.free_memory();
    /// `None` if any number of asks may share it.
    free_slots: Option<i64> = it.device.free_slots();
}

shared_by_copies!(Device);

#[pymethods]
impl Device {
    /// Whether one of the devices that `gpu` asks for could be this one.
    fn fits(&self, gpu: &Gpu) -> bool {
        self.device.fits(&gpu.0)
    }

    fn __repr__(&self) -> String {
        format!("Device(index={}, model='{}', free_share={})", self.index, self.model(), self.free_share())
    }
}
