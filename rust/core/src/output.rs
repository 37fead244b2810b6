//! What the engine tells its owner.

use crate::Name;
use crate::devices::Picks;
use crate::resources::Totals;
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Termination {
    StoppedByRm,
    Timeout,
    Preempted,
    PlaceholderReplaced,
}

impl Termination {
    pub const ALL: [Self; 4] = [Self::StoppedByRm, Self::Timeout, Self::Preempted, Self::PlaceholderReplaced];

    pub fn name(self) -> &'static str {
        match self {
            Self::StoppedByRm => "STOPPED_BY_RM",
            Self::Timeout => "TIMEOUT",
            Self::Preempted => "PREEMPTED_BY_SCHEDULER",
            Self::PlaceholderReplaced => "PLACEHOLDER_REPLACED",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Allocation {
        devices: Picks,
    },
    /// `preemptor` is the key of the ask that a victim is evicted for.
    Release {
        termination: Termination,
        needs_confirm: bool,
        reason: Option<Name>,
        preemptor: Option<Name>,
    },
    Rejection {
        reason: Name,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub outcome: Outcome,
    pub app: Name,
    /// `None` for a rejected application.
    pub key: Option<Name>,
    pub node: Option<Name>,
    pub time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    NodeAdded,
    NodeRemoved,
    NodeUpdated,
    NodeOccupied,
    NodeDrained,
    NodeUndrained,
    NodeAllocated,
    NodeReleased,
    NodeReserved,
    NodeUnreserved,
    AppAdded,
    AppState,
    AppRemoved,
    AskRefused,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: EventKind,
    pub node: Option<Name>,
    pub app: Option<Name>,
    pub key: Option<Name>,
    pub detail: Option<Name>,
    pub resources: Option<Totals>,
    pub time: Time,
}

#[derive(Clone, Debug)]
pub enum Output {
    Decision(Decision),
    Event(Box<Event>),
}
