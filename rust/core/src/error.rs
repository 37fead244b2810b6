//! Input that the engine refuses. It changes nothing.

use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{kind} '{name}' already exists")]
    Duplicate { kind: &'static str, name: Name },
    #[error("unknown {kind} '{name}'")]
    NotFound { kind: &'static str, name: Name },
    #[error("{0}")]
    Quantity(String),
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub fn not_found(kind: &'static str, name: &str) -> Self {
        Self::NotFound { kind, name: name.into() }
    }
}

/// What `audit` found to differ from a recount.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Discrepancy(pub String);

macro_rules! verify {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::Discrepancy(format!($($message)+)));
        }
    };
}
pub(crate) use verify;
