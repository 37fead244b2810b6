//! What a hook may answer. Anything else is a fault of the plugin.

use std::sync::Arc;

use moorage_core::Name;
use moorage_core::arena::AskId;
use moorage_core::claims::Claim;
use moorage_core::devices::{Device, Gpu, Picks, all_fit};
use moorage_core::host::PreFilterResult;
use moorage_core::state::State;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple};

use crate::errors::quote;

const DEEPEST_SORT_KEY: usize = 16;

/// How far out of range a score may be by rounding. It allows for a few operations in single precision.
const ROUNDING: f64 = 1e-4;

fn wrong_type(reply: &Bound<'_, PyAny>, wanted: &str) -> PyErr {
    PyTypeError::new_err(format!("it returned {}, not {wanted}", quote(reply)))
}

pub fn is_skip(reply: &Bound<'_, PyAny>) -> PyResult<bool> {
    static SKIP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(reply.is(SKIP.import(reply.py(), "moorage.framework.plugin", "SKIP")?))
}

pub fn refusal(reply: &Bound<'_, PyAny>) -> PyResult<Option<Name>> {
    match reply.cast::<PyString>() {
        _ if reply.is_none() => Ok(None),
        Ok(reason) => Ok(Some(reason.to_string_lossy().into())),
        Err(_) => Err(wrong_type(reply, "None to admit or a string to refuse")),
    }
}

pub fn pre_filter_result(reply: &Bound<'_, PyAny>) -> PyResult<PreFilterResult> {
    let answer = || Ok(refusal(reply)?.map_or(PreFilterResult::Admit, PreFilterResult::Refuse));
    if is_skip(reply)? { Ok(PreFilterResult::Skip) } else { answer() }
}

pub fn will_score(reply: &Bound<'_, PyAny>) -> PyResult<bool> {
    if reply.is_none() || is_skip(reply)? { Ok(reply.is_none()) } else { Err(wrong_type(reply, "None or SKIP")) }
}

/// A `raw` score is still to be normalised, and may be any finite number.
pub fn score(reply: &Bound<'_, PyAny>, raw: bool) -> PyResult<f64> {
    match reply.extract::<f64>().map_err(|_| wrong_type(reply, "a number"))? {
        score if (0.0..=100.0).contains(&score) || (raw && score.is_finite()) => Ok(score),
        score if (-ROUNDING..=100.0 + ROUNDING).contains(&score) => Ok(score.clamp(0.0, 100.0)),
        score if raw => Err(PyValueError::new_err(format!("the score {score} is not finite"))),
        score => Err(PyValueError::new_err(format!("the score {score} is not between 0 and 100"))),
    }
}

pub fn picks(reply: &Bound<'_, PyAny>, gpu: &Gpu, devices: &[Device]) -> PyResult<Option<Picks>> {
    let picks: Option<Vec<u16>> = reply.extract().map_err(|_| wrong_type(reply, "None or a list of indexes"))?;
    let Some(mut picks) = picks else { return Ok(None) };
    if gpu.parts.is_empty() {
        picks.sort_unstable();
    }
    if gpu.is_met_by(&picks) && all_fit(devices, gpu, &picks) {
        return Ok(Some(picks.into()));
    }
    Err(PyValueError::new_err(format!("{} is not a list of {} different device(s) that fit", quote(reply), gpu.count)))
}

/// The claims that were chosen, or the reason to refuse the node.
pub fn claims(reply: &Bound<'_, PyAny>) -> PyResult<Result<Vec<Arc<Claim>>, Name>> {
    if let Ok(reason) = reply.cast::<PyString>() {
        return Ok(Err(reason.to_string_lossy().into()));
    }
    let claims: Vec<PyRef<'_, crate::engine::Claim>> = reply.extract()?;
    Ok(Ok(claims.iter().map(|claim| claim.0.clone()).collect()))
}

pub fn victims(reply: &Bound<'_, PyAny>, state: &State) -> PyResult<Vec<AskId>> {
    let keys: Option<Vec<String>> = reply.extract().map_err(|_| wrong_type(reply, "None or a list of keys"))?;
    let (mut victims, is_ours) =
        (Vec::new(), |&ask: &AskId| state.asks[ask].app.is_some() && state.asks[ask].is_allocated());
    for key in keys.into_iter().flatten() {
        let victim = state.asks.find(&key).filter(is_ours);
        let victim = victim.ok_or_else(|| PyValueError::new_err(format!("'{key}' is not a running allocation")))?;
        victims.extend((!victims.contains(&victim)).then_some(victim));
    }
    Ok(victims)
}

/// Append bytes that compare as the key does. Keys of different types compare too, so the order is always total.
pub fn sort_key(key: &Bound<'_, PyAny>, depth: usize, bytes: &mut Vec<u8>) -> PyResult<()> {
    const END: u8 = 0;
    if let Ok(text) = key.cast::<PyString>() {
        bytes.push(2);
        // No byte of UTF-8 is 255, so this leaves `END` free.
        bytes.extend(text.to_string_lossy().bytes().map(|byte| byte + 1));
    } else if (key.is_instance_of::<PyTuple>() || key.is_instance_of::<PyList>()) && depth < DEEPEST_SORT_KEY {
        bytes.push(3);
        key.try_iter()?.try_for_each(|part| sort_key(&part?, depth + 1, bytes))?;
    } else {
        let number = key.extract::<f64>().ok().filter(|number| !number.is_nan());
        let number = number.ok_or_else(|| wrong_type(key, "a number, a string or a tuple of those"))?;
        // Append what the float rounded away, so that large integers still compare correctly.
        let remainder = key.extract::<i64>().map_or(0, |integer| (i128::from(integer) - number as i128) as i16);
        bytes.push(1);
        bytes.extend(moorage_core::nodes::sortable(number).to_be_bytes());
        bytes.extend((remainder.cast_unsigned() ^ 1 << 15).to_be_bytes());
    }
    bytes.push(END);
    Ok(())
}
