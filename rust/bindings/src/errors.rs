//! The exceptions of `moorage.errors`.

use moorage_core::Error;
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(moorage.errors, AuditError);
import_exception!(moorage.errors, ConfigError);
import_exception!(moorage.errors, DuplicateError);
import_exception!(moorage.errors, InputError);
import_exception!(moorage.errors, NotFoundError);
import_exception!(moorage.errors, PluginError);
import_exception!(moorage.errors, QuantityError);
import_exception!(moorage.errors, ReentryError);

const LONGEST_QUOTE: usize = 80;

pub fn to_python(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Duplicate { .. } => DuplicateError::new_err(message),
        Error::NotFound { .. } => NotFoundError::new_err(message),
        Error::Quantity(_) => QuantityError::new_err(message),
        Error::Config(_) => ConfigError::new_err(message),
        Error::Invalid(_) => InputError::new_err(message),
    }
}

/// The `repr` of a value, shortened for an error message.
pub fn quote(value: &Bound<'_, PyAny>) -> String {
    let text = value.repr().map_or_else(|_| "an unprintable value".into(), |text| text.to_string());
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// Prefix an `InputError` with the ask, node or application that it is about.
pub fn about(py: Python<'_>, subject: &str, error: PyErr) -> PyErr {
    if !error.is_instance_of::<InputError>(py) {
        return error;
    }
    PyErr::from_type(error.get_type(py), format!("{subject}: {}", error.value(py)))
}

pub fn unknown_field(py: Python<'_>, field: &str, known: &[&str]) -> PyErr {
    let hint =
        py.import("moorage.errors").and_then(|errors| errors.call_method1("suggestion", (field, known.to_vec())));
    hint.map_or_else(|error| error, |hint| InputError::new_err(format!("unknown field '{field}'{hint}")))
}
