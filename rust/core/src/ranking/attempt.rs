//! Which plugins take part in one attempt, and which of their answers a ranking may keep.

use smallvec::SmallVec;

use crate::Name;
use crate::arena::{AskId, PartitionId, PluginId, ProfileId};
use crate::ask::SharedDemand;
use crate::host::{Answer, Call, Host, Normalization, PluginSignature, PreFilterResult};
use crate::interner::Interned;
use crate::state::State;

/// All that a ranking depends on besides the nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub demand: SharedDemand,
    pub partition: PartitionId,
    pub profile: ProfileId,
    /// One per plugin of the profile.
    pub marks: SmallVec<[PluginSignature; 2]>,
}

/// What would have to happen for an ask that found no node to find one. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryOn {
    /// A node gains room, or is itself changed.
    Room,
    /// Anything happens on any node.
    NodeChange,
    /// Anything at all: it was refused by something that promises nothing, and for this ask alone.
    Anything,
}

/// Places in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PluginMask(u64);

impl PluginMask {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, stage: usize) -> bool {
        self.0 >> stage & 1 == 1
    }

    pub fn remove(&mut self, stage: usize) {
        self.0 &= !(1 << stage);
    }

    fn insert(&mut self, stage: usize) {
        self.0 |= 1 << stage;
    }
}

impl Iterator for PluginMask {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let stage = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(stage)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Phase {
    pub filters: PluginMask,
    pub domain_filters: PluginMask,
    pub scorers: PluginMask,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub plugin: PluginId,
    pub reason: Name,
    pub retry_on: RetryOn,
}

#[derive(Debug)]
pub struct Attempt {
    pub ask: AskId,
    pub signature: Interned<Signature>,
    /// From a `pre_filter`.
    pub refusal: Option<Refusal>,
    /// Depends on the signature and one node only.
    pub(super) kept: Phase,
    /// Runs on every attempt, over the nodes that `kept` lets through.
    pub(super) fresh: Phase,
    /// The stages of `fresh`, if each goes by a raw value that can be kept. It then runs per group, not per node.
    pub(super) grouped: PluginMask,
    /// Whether any hook looks at what runs on a node.
    pub(super) may_ask_about_changes: bool,
}

impl Attempt {
    pub fn new(state: &State, host: &mut dyn Host, ask: AskId, signature: Interned<Signature>) -> Answer<Self> {
        let (kept, fresh, grouped) = Default::default();
        let mut attempt = Self { ask, signature, refusal: None, kept, fresh, grouped, may_ask_about_changes: false };
        host.begin();
        attempt.add_filters(state, host)?;
        if attempt.refusal.is_none() {
            attempt.add_scorers(state, host)?;
        }
        let stages = attempt.fresh.domain_filters.union(attempt.fresh.scorers);
        if attempt.fresh.filters.is_empty() && stages.into_iter().all(|stage| attempt.can_group(state, stage)) {
            attempt.grouped = stages;
        }
        let looks = |stage| {
            Some(state.pipeline.plugin(attempt.plugin(state, stage)))
                .is_some_and(|it| !it.is_static && (it.hooks.filter || it.hooks.score))
        };
        attempt.may_ask_about_changes =
            attempt.kept.filters.union(attempt.kept.scorers).union(attempt.grouped).any(looks);
        Ok(attempt)
    }

    pub(super) fn plugin(&self, state: &State, stage: usize) -> PluginId {
        state.pipeline.profile(self.signature.profile).plugins[stage]
    }

    /// What a refusal by the filter at this stage waits for.
    pub(super) fn retry_on(&self, state: &State, stage: usize) -> RetryOn {
        match self.signature.marks[stage] {
            PluginSignature::Unsigned => RetryOn::Anything,
            _ if state.pipeline.plugin(self.plugin(state, stage)).is_static => RetryOn::Room,
            _ => RetryOn::NodeChange,
        }
    }

    /// Whether every filter answers alike for all asks of this signature.
    pub fn is_signed(&self, state: &State) -> bool {
        let filters = |stage: usize| {
            let hooks = state.pipeline.plugin(self.plugin(state, stage)).hooks;
            hooks.pre_filter || hooks.filter || hooks.filter_domain
        };
        self.signature
            .marks
            .iter()
            .enumerate()
            .all(|(stage, &mark)| mark != PluginSignature::Unsigned || !filters(stage))
    }

    /// Whether nothing has to be asked about each node on every attempt.
    pub(super) fn is_kept_whole(&self) -> bool {
        !self.grouped.is_empty() || self.fresh == Phase::default()
    }

    fn can_group(&self, state: &State, stage: usize) -> bool {
        let plugin = state.pipeline.plugin(self.plugin(state, stage));
        (self.signature.marks[stage] != PluginSignature::Unsigned || !plugin.hooks.score)
            && (!self.fresh.scorers.contains(stage)
                || (plugin.finish.goes_by_value() && !plugin.hooks.pre_score_sees_nodes))
    }

    fn add_filters(&mut self, state: &State, host: &mut dyn Host) -> Answer<()> {
        for (stage, &mark) in
            self.signature.marks.iter().enumerate().filter(|&(_, &mark)| mark != PluginSignature::Skip)
        {
            let plugin = self.plugin(state, stage);
            let hooks = state.pipeline.plugin(plugin).hooks;
            let call = Call { state, plugin, ask: self.ask };
            let verdict = if hooks.pre_filter { host.pre_filter(call)? } else { PreFilterResult::Admit };
            if hooks.filter_domain && verdict == PreFilterResult::Admit {
                self.fresh.domain_filters.insert(stage);
            }
            match verdict {
                PreFilterResult::Refuse(reason) => {
                    let retry_on = if mark == PluginSignature::Unsigned { RetryOn::Anything } else { RetryOn::Room };
                    self.refusal = Some(Refusal { plugin, reason, retry_on });
                    break;
                }
                // No hook may see a node that an earlier filter would have refused, so one fresh filter makes
                // every later hook fresh too. The signed ones among them still answer from memory.
                PreFilterResult::Admit
                    if hooks.filter && (mark == PluginSignature::Unsigned || !self.fresh.filters.is_empty()) =>
                {
                    self.fresh.filters.insert(stage);
                }
                PreFilterResult::Admit if hooks.filter => self.kept.filters.insert(stage),
                PreFilterResult::Admit | PreFilterResult::Skip => (),
            }
        }
        Ok(())
    }

    fn add_scorers(&mut self, state: &State, host: &mut dyn Host) -> Answer<()> {
        for (stage, &mark) in
            self.signature.marks.iter().enumerate().filter(|&(_, &mark)| mark != PluginSignature::Skip)
        {
            let id = self.plugin(state, stage);
            let (plugin, call) = (state.pipeline.plugin(id), Call { state, plugin: id, ask: self.ask });
            let hooks = plugin.hooks;
            let has_score = match &plugin.kernel {
                _ if hooks.score => !hooks.domain || plugin.finish == Normalization::Domains,
                kernel => kernel.as_ref().is_some_and(|kernel| !kernel.skips(&self.signature.demand)),
            };
            if !has_score || (hooks.pre_score && !hooks.pre_score_sees_nodes && !host.pre_score(call, &[])?) {
                continue;
            }
            let across_nodes = hooks.pre_score_sees_nodes || plugin.finish != Normalization::AsTheyAre;
            let asked_afresh = hooks.score && (mark == PluginSignature::Unsigned || !self.fresh.filters.is_empty());
            let phase = if across_nodes || asked_afresh { &mut self.fresh } else { &mut self.kept };
            phase.scorers.insert(stage);
        }
        Ok(())
    }
}
