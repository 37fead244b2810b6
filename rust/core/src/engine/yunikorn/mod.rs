//! Mechanisms that only YuniKorn's dialect turns on by default.

mod node_reservations;
mod placeholders;
mod preemption_retry;
