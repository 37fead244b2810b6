//! Finds where a JSON value ends without parsing it, so that a file larger than memory can be read value by value.

use pyo3::prelude::*;

/// Well below the limit of the strict parser, which decides about anything deeper.
const PLAIN_DEPTH: usize = 64;

/// Where the value ends, and its `kind` and `apiVersion` if it is plain.
type Scanned<'a> = (usize, Option<(&'a str, &'a str)>);

/// Scan the object or array that starts at `start`. Returns `None` if `data` ends first. The syntax is not checked.
///
/// A value is plain if it has nothing that only the strict parser would notice: a repeated key, deep nesting,
/// invalid UTF-8, or a `kind` or `apiVersion` that is empty or no string. One that is absent is returned as empty.
#[pyfunction]
pub fn scan_json(data: &[u8], start: usize) -> Option<Scanned<'_>> {
    let (mut keys, mut first_keys) = (Vec::<&[u8]>::with_capacity(64), Vec::with_capacity(16));
    let (mut at, mut is_plain) = (start, true);
    let (mut kind, mut version, mut text): (&[u8], &[u8], &[u8]) = Default::default();
    let mut is_value = false;
    loop {
        let byte = *data.get(at)?;
        at += 1;
        match byte {
            b'"' => {
                let end = string_end(data, at)?;
                (text, at) = (&data[at..end], end + 1);
                match keys.last().filter(|_| is_value && first_keys.len() == 1) {
                    Some(&b"kind") => kind = text,
                    Some(&b"apiVersion") => version = text,
                    _ => (),
                }
            }
            b':' => {
                keys.push(text);
                is_value = true;
            }
            b',' => is_value = false,
            b'{' | b'[' => {
                first_keys.push(keys.len());
                is_plain &= first_keys.len() <= PLAIN_DEPTH;
            }
            b'}' | b']' => {
                let first = first_keys.pop().unwrap_or(0);
                if first_keys.is_empty() {
                    let is_unusable = |key: &[u8], value: &[u8]| value.is_empty() && keys.contains(&key);
                    is_plain &= !is_unusable(b"kind", kind) && !is_unusable(b"apiVersion", version);
                }
                is_plain = is_plain && are_distinct(&mut keys[first..]);
                keys.truncate(first);
                if first_keys.is_empty() {
                    break;
                }
            }
            _ => (),
        }
    }
    is_plain = is_plain && str::from_utf8(&data[start..at]).is_ok() && ![kind, version].concat().contains(&b'\\');
    Some((at, str::from_utf8(kind).ok().zip(str::from_utf8(version).ok()).filter(|_| is_plain)))
}

/// The position of the quote that closes a string.
fn string_end(data: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += data.get(at..)?.iter().position(|&byte| byte == b'"' || byte == b'\\')?;
        if data[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

fn are_distinct(keys: &mut [&[u8]]) -> bool {
    keys.sort_unstable_by_key(|&key| (key.len(), key));
    keys.windows(2).all(|pair| pair[0] != pair[1])
}
