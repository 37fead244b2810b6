//! `Resources`, and quantities from Python values.

use moorage_core::Name;
use moorage_core::resources::quantity::{self, BadQuantity};
use moorage_core::resources::{Amounts, ResourceId, ResourceNames, Unit, canonical_name};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyIterator, PyList, PyString, PyType};

use crate::errors::{InputError, QuantityError, quote, to_python};
use crate::input::{as_dict, text};

/// An immutable, hashable mapping of amounts: `cpu` (or `vcore`) in cores, the others in base units.
///
/// Reading a resource that is absent gives 0; `in` tests presence.
#[pyclass(frozen, mapping, module = "moorage")]
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Name, i128)>);

/// `what` names the value in an error.
pub fn read_quantity(value: &Bound<'_, PyAny>, unit: Unit, what: &str) -> PyResult<i64> {
    let amount = if value.is_instance_of::<PyBool>() {
        Err(BadQuantity::Malformed)
    } else if let Ok(integer) = value.cast::<PyInt>() {
        integer.extract().map_or(Err(BadQuantity::TooLarge), |integer| quantity::from_integer(integer, unit))
    } else if let Ok(text) = value.cast::<PyString>() {
        text.to_str().map_or(Err(BadQuantity::Malformed), |text| quantity::parse(text, unit))
    } else if let Ok(float) = value.cast::<pyo3::types::PyFloat>() {
        quantity::from_float(float.value(), unit)
    } else {
        // NumPy's integers and `Decimal` print their exact value.
        quantity::parse(&value.str()?.to_cow()?, unit)
    };
    amount.map_err(|problem| QuantityError::new_err(format!("{what}: {} {problem}", quote(value))))
}

/// Call `take` with each canonical name and amount of a `Resources` or a mapping.
fn for_each_amount(amounts: &Bound<'_, PyAny>, mut take: impl FnMut(&str, i128) -> PyResult<bool>) -> PyResult<()> {
    if let Ok(resources) = amounts.cast::<Resources>() {
        return resources.get().0.iter().try_for_each(|(name, amount)| take(name, *amount).map(drop));
    }
    for (name, value) in as_dict(amounts, "resources")?.iter() {
        let name = text(&name, "a resource's name")?;
        let canonical = canonical_name(name);
        if !take(canonical, read_quantity(&value, Unit::of(canonical), name)?.into())? {
            return Err(InputError::new_err("cpu and vcore are one resource; give only one of them"));
        }
    }
    Ok(())
}

pub fn read_amounts(engine: &mut moorage_core::Engine, amounts: &Bound<'_, PyAny>) -> PyResult<Amounts> {
    let mut read = Amounts::default();
    if amounts.is_none() {
        return Ok(read);
    }
    for_each_amount(amounts, |name, amount| {
        let too_large = |_| QuantityError::new_err(format!("{name}: {amount} {}", BadQuantity::TooLarge));
        let resource = engine.resource(name).map_err(to_python)?;
        let is_new = read.get(resource).is_none();
        read.set(resource, amount.try_into().map_err(too_large)?);
        Ok(is_new)
    })?;
    Ok(read)
}

/// An amount as a Python number: an `int` if it is whole, and otherwise a `float`.
pub fn to_number(py: Python<'_>, amount: i128, unit: Unit) -> PyResult<Py<PyAny>> {
    let per_one = unit.per_one();
    match i64::try_from(amount) {
        Ok(amount) if amount % per_one == 0 => (amount / per_one).into_py_any(py),
        Ok(amount) => (amount as f64 / per_one as f64).into_py_any(py),
        Err(_) if amount % i128::from(per_one) == 0 => (amount / i128::from(per_one)).into_py_any(py),
        Err(_) => (amount as f64 / per_one as f64).into_py_any(py),
    }
}

impl Resources {
    pub fn named<A: Into<i128>>(names: &ResourceNames, amounts: impl Iterator<Item = (ResourceId, A)>) -> Self {
        let mut entries: Vec<_> = amounts.map(|(id, amount)| (names.name(id).clone(), amount.into())).collect();
        entries.sort_unstable();
        Self(entries)
    }

    /// Each name, with its amount in thousandths of a core or of the base unit.
    pub fn thousandths(&self) -> impl Iterator<Item = (&str, i128)> {
        let in_thousandths = |name, amount: i128| amount.saturating_mul((1000 / Unit::of(name).per_one()).into());
        self.0.iter().map(move |(name, amount)| (name.as_str(), in_thousandths(name, *amount)))
    }

    fn read(amounts: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::default().plus(amounts, 1)
    }

    fn plus(&self, other: &Bound<'_, PyAny>, times: i128) -> PyResult<Self> {
        let (mut entries, mut has_cpu) = (self.0.clone(), false);
        for_each_amount(other, |name, amount| {
            let place = entries.binary_search_by(|(known, _)| (**known).cmp(name)).unwrap_or_else(|place| {
                entries.insert(place, (name.into(), 0));
                place
            });
            let sum = amount.checked_mul(times).and_then(|amount| amount.checked_add(entries[place].1));
            entries[place].1 = sum.ok_or_else(|| QuantityError::new_err(format!("{name}: the sum is too large")))?;
            Ok(name != "cpu" || !std::mem::replace(&mut has_cpu, true))
        })?;
        Ok(Self(entries))
    }

    fn find(&self, name: &str) -> Option<(i128, Unit)> {
        let name = canonical_name(name);
        self.0.iter().find(|(known, _)| **known == *name).map(|&(_, amount)| (amount, Unit::of(name)))
    }

    fn as_quantities<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let quantities = PyDict::new(py);
        for (name, amount) in &self.0 {
            let text = quantity::format(*amount, Unit::of(name));
            match text.parse::<i128>() {
                Ok(whole) => quantities.set_item(&**name, whole)?,
                Err(_) => quantities.set_item(&**name, text)?,
            }
        }
        Ok(quantities)
    }
}

#[pymethods]
impl Resources {
    #[new]
    #[pyo3(signature = (amounts=None))]
    fn new(amounts: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        amounts.map_or_else(|| Ok(Self::default()), Self::read)
    }

    fn __getitem__(&self, py: Python<'_>, name: &str) -> PyResult<Py<PyAny>> {
        let (amount, unit) = self.find(name).unwrap_or((0, Unit::One));
        to_number(py, amount, unit)
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> bool {
        name.extract::<&str>().is_ok_and(|name| self.find(name).is_some())
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.keys())?.try_iter()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __hash__(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, self)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        match other.cast::<Self>() {
            Ok(other) => self == other.get(),
            Err(_) => Self::read(other).is_ok_and(|other| *self == other),
        }
    }

    fn __add__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.plus(other, 1)
    }

    fn __radd__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.plus(other, 1)
    }

    fn __sub__(&self, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.plus(other, -1)
    }

    fn __rsub__(this: &Bound<'_, Self>, other: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::read(other)?.plus(this, -1)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Resources({})", self.as_quantities(py)?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyDict>,))> {
        Ok((py.get_type::<Self>(), (self.as_quantities(py)?,)))
    }

    #[pyo3(signature = (name, default=None))]
    fn get(&self, py: Python<'_>, name: &str, default: Option<Py<PyAny>>) -> PyResult<Option<Py<PyAny>>> {
        Ok(self.find(name).map(|(amount, unit)| to_number(py, amount, unit)).transpose()?.or(default))
    }

    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| &**name).collect()
    }

    fn values(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        self.0.iter().map(|(name, amount)| to_number(py, *amount, Unit::of(name))).collect()
    }

    fn items(&self, py: Python<'_>) -> PyResult<Vec<(&str, Py<PyAny>)>> {
        Ok(self.keys().into_iter().zip(self.values(py)?).collect())
    }
}
