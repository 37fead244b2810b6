//! The virtual clock's unit.

use std::ops::{Add, Sub};

/// An instant or a span, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const TICK: Self = Self(1);
    /// Far enough from overflow that a few spans can be added to any instant.
    pub const LIMIT: Self = Self::seconds(1_000_000_000_000);

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds * 1_000_000)
    }

    /// `None` for a NaN, or beyond `LIMIT` in either direction.
    pub fn from_seconds(seconds: f64) -> Option<Self> {
        (seconds.abs() <= Self::LIMIT.as_seconds()).then(|| Self((seconds * 1e6).round() as i64))
    }

    /// Of the times `self`, `self + every` and so on, the latest before `end`, or else `self`.
    pub fn last_tick_before(self, end: Self, every: Self) -> Self {
        Self(self.0 + (end.0 - self.0 - 1).max(0) / every.0 * every.0)
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl Sub for Time {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Add for Time {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}
