//! Resource names, quantities, and sums of them.

mod amounts;
mod names;
pub mod quantity;

pub use amounts::{Amounts, Totals, to_float};
pub use names::{ResourceId, ResourceNames, ResourceSet, Unit, canonical_name};
