//! Why an action of a plan was not done.

use std::fmt;

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RefusalCause {
    Nodes,
    Refused,
    Quota,
    MaxApplications,
    MissingMembers,
    Backoff,
    NotPending,
    NotRunning,
    Protected,
    PreemptionDisabled,
    MinRuntime,
    Budget,
    SameNodes,
    Size,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: RefusalCause,
    /// The ask, queue, partition or disruption budget that is in the way, or the reason that a hook gave.
    pub detail: Option<Name>,
    /// When a backoff or a minimum runtime ends.
    pub until: Option<Time>,
}

impl RefusalCause {
    pub(super) fn with(self, detail: &Name) -> Refusal {
        Refusal { detail: Some(detail.clone()), ..self.into() }
    }

    pub(super) fn until(self, time: Time) -> Refusal {
        Refusal { until: Some(time), ..self.into() }
    }
}

impl From<RefusalCause> for Refusal {
    fn from(cause: RefusalCause) -> Self {
        Self { cause, detail: None, until: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (detail, until) = (self.detail.as_deref().unwrap_or_default(), self.until.unwrap_or_default().as_seconds());
        match self.cause {
            RefusalCause::Nodes => write!(out, "too few nodes have room for it and pass its filters and topology"),
            RefusalCause::Refused => write!(out, "a node was refused: {detail}"),
            RefusalCause::Quota => write!(out, "it would pass the quota of a queue, user or group"),
            RefusalCause::MaxApplications => {
                write!(out, "its queue, user or group runs as many applications as it may")
            }
            RefusalCause::MissingMembers => write!(out, "its gang has not asked for enough members"),
            RefusalCause::Backoff => write!(out, "it backs off until {until} s, after a plugin's fault or a refusal"),
            RefusalCause::NotPending => write!(out, "it has no member that waits"),
            RefusalCause::NotRunning => write!(out, "it is not running"),
            RefusalCause::Protected => write!(out, "{detail} may not be evicted"),
            RefusalCause::PreemptionDisabled => write!(out, "preemption is disabled in {detail}"),
            RefusalCause::MinRuntime => write!(out, "its minimum runtime lasts until {until} s"),
            RefusalCause::Budget => write!(out, "disruption budget {detail} allows too few evictions"),
            RefusalCause::SameNodes => write!(out, "it would come back to the nodes that it is on"),
            RefusalCause::Size => write!(out, "that is fewer members than its minimum, or more than it has asked for"),
        }
    }
}
