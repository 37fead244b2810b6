//! Which plugins take part in one attempt, and which of their answers a ranking may keep.

use smallvec::SmallVec;

use crate::Name;
use crate::arena::{AskId, PartitionId, PluginId, ProfileId};
use crate::ask::SharedDemand;
use crate::host::{Answer, Call, Finish, Host, Mark, Verdict};
use crate::interner::Interned;
use crate::state::State;

/// All that a ranking depends on besides the nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub demand: SharedDemand,
    pub partition: PartitionId,
    pub profile: ProfileId,
    /// One per plugin of the profile.
    pub marks: SmallVec<[Mark; 2]>,
}

/// What would have to happen for an ask that found no node to find one. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    /// A node gains room, or is itself changed.
    Room,
    /// Anything happens on any node.
    NodeChange,
    /// Anything at all: it was refused by something that promises nothing, and for this ask alone.
    Anything,
}

/// Places in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stages(u64);

impl Stages {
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

impl Iterator for Stages {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let stage = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(stage)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Phase {
    pub filters: Stages,
    pub domain_filters: Stages,
    pub scorers: Stages,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub plugin: PluginId,
    pub reason: Name,
    pub lack: Lack,
}

#[derive(Debug)]
pub struct Plan {
    pub ask: AskId,
    pub signature: Interned<Signature>,
    /// From a `pre_filter`.
    pub refusal: Option<Refusal>,
    /// Depends on the signature and one node only.
    pub(super) kept: Phase,
    /// Runs on every attempt, over the nodes that `kept` lets through.
    pub(super) fresh: Phase,
    /// The stages of `fresh`, if each goes by a raw value that can be kept. It then runs per group, not per node.
    pub(super) grouped: Stages,
    /// Whether any hook looks at what runs on a node.
    pub(super) may_ask_about_changes: bool,
}

impl Plan {
    pub fn new(state: &State, host: &mut dyn Host, ask: AskId, signature: Interned<Signature>) -> Answer<Self> {
        let (kept, fresh, grouped) = Default::default();
        let mut plan = Self { ask, signature, refusal: None, kept, fresh, grouped, may_ask_about_changes: false };
        host.begin();
        plan.add_filters(state, host)?;
        if plan.refusal.is_none() {
            plan.add_scorers(state, host)?;
        }
        let stages = plan.fresh.domain_filters.union(plan.fresh.scorers);
        if plan.fresh.filters.is_empty() && stages.into_iter().all(|stage| plan.can_group(state, stage)) {
            plan.grouped = stages;
        }
        let looks = |stage| {
            Some(state.pipeline.plugin(plan.plugin(state, stage)))
                .is_some_and(|it| !it.is_static && (it.hooks.filter || it.hooks.score))
        };
        plan.may_ask_about_changes = plan.kept.filters.union(plan.kept.scorers).union(plan.grouped).any(looks);
        Ok(plan)
    }

    pub(super) fn plugin(&self, state: &State, stage: usize) -> PluginId {
        state.pipeline.profile(self.signature.profile).plugins[stage]
    }

    /// What a refusal by the filter at this stage waits for.
    pub(super) fn lack(&self, state: &State, stage: usize) -> Lack {
        match self.signature.marks[stage] {
            Mark::Unsigned => Lack::Anything,
            _ if state.pipeline.plugin(self.plugin(state, stage)).is_static => Lack::Room,
            _ => Lack::NodeChange,
        }
    }

    /// Whether every filter answers alike for all asks of this signature.
    pub fn is_signed(&self, state: &State) -> bool {
        let filters = |stage: usize| {
            let hooks = state.pipeline.plugin(self.plugin(state, stage)).hooks;
            hooks.pre_filter || hooks.filter || hooks.filter_domain
        };
        self.signature.marks.iter().enumerate().all(|(stage, &mark)| mark != Mark::Unsigned || !filters(stage))
    }

    /// Whether nothing has to be asked about each node on every attempt.
    pub(super) fn is_kept_whole(&self) -> bool {
        !self.grouped.is_empty() || self.fresh == Phase::default()
    }

    fn can_group(&self, state: &State, stage: usize) -> bool {
        let plugin = state.pipeline.plugin(self.plugin(state, stage));
        (self.signature.marks[stage] != Mark::Unsigned || !plugin.hooks.score)
            && (!self.fresh.scorers.contains(stage)
                || (plugin.finish.goes_by_value() && !plugin.hooks.pre_score_sees_nodes))
    }

    fn add_filters(&mut self, state: &State, host: &mut dyn Host) -> Answer<()> {
        for (stage, &mark) in self.signature.marks.iter().enumerate().filter(|&(_, &mark)| mark != Mark::Skip) {
            let plugin = self.plugin(state, stage);
            let hooks = state.pipeline.plugin(plugin).hooks;
            let call = Call { state, plugin, ask: self.ask };
            let verdict = if hooks.pre_filter { host.pre_filter(call)? } else { Verdict::Admit };
            if hooks.filter_domain && verdict == Verdict::Admit {
                self.fresh.domain_filters.insert(stage);
            }
            match verdict {
                Verdict::Refuse(reason) => {
                    let lack = if mark == Mark::Unsigned { Lack::Anything } else { Lack::Room };
                    self.refusal = Some(Refusal { plugin, reason, lack });
                    break;
                }
                // No hook may see a node that an earlier filter would have refused, so one fresh filter makes
                // every later hook fresh too. The signed ones among them still answer from memory.
                Verdict::Admit if hooks.filter && (mark == Mark::Unsigned || !self.fresh.filters.is_empty()) => {
                    self.fresh.filters.insert(stage);
                }
                Verdict::Admit if hooks.filter => self.kept.filters.insert(stage),
                Verdict::Admit | Verdict::Skip => (),
            }
        }
        Ok(())
    }

    fn add_scorers(&mut self, state: &State, host: &mut dyn Host) -> Answer<()> {
        for (stage, &mark) in self.signature.marks.iter().enumerate().filter(|&(_, &mark)| mark != Mark::Skip) {
            let id = self.plugin(state, stage);
            let (plugin, call) = (state.pipeline.plugin(id), Call { state, plugin: id, ask: self.ask });
            let hooks = plugin.hooks;
            let has_score = match &plugin.kernel {
                _ if hooks.score => !hooks.domain || plugin.finish == Finish::Domains,
                kernel => kernel.as_ref().is_some_and(|kernel| !kernel.skips(&self.signature.demand)),
            };
            if !has_score || (hooks.pre_score && !hooks.pre_score_sees_nodes && !host.pre_score(call, &[])?) {
                continue;
            }
            let across_nodes = hooks.pre_score_sees_nodes || plugin.finish != Finish::AsTheyAre;
            let asked_afresh = hooks.score && (mark == Mark::Unsigned || !self.fresh.filters.is_empty());
            let phase = if across_nodes || asked_afresh { &mut self.fresh } else { &mut self.kept };
            phase.scorers.insert(stage);
        }
        Ok(())
    }
}
