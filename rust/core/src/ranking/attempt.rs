//! Which plugins take part in one attempt, and which of their answers a ranking may cache.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::ask::SharedDemand;
use crate::claims::Claims;
use crate::host::{Call, Normalization, PluginSignature, PreFilterResult};
use crate::interner::Interned;
use crate::kube::{NodeFilter, Program, Scoring};
use crate::prelude::*;

/// All that a ranking depends on besides the nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub demand: SharedDemand,
    pub partition: PartitionId,
    pub profile: ProfileId,
    /// One per plugin of the profile.
    pub per_plugin: SmallVec<[PluginSignature; 2]>,
    pub(super) programs: Programs,
}

impl Signature {
    /// Whether every filter answers alike for all asks of this signature.
    pub fn is_signed(&self, state: &State) -> bool {
        let filters = |plugin: PluginId| {
            let hooks = state.pipeline.plugin(plugin).hooks;
            hooks.filters()
        };
        let mut plugins = state.pipeline.profile(self.profile).plugins.iter().zip(&self.per_plugin);
        plugins.all(|(&plugin, &signed)| signed != PluginSignature::Unsigned || !filters(plugin))
    }

    /// Whether the ask may have claims. Placing one such ask can change the static filters' answers for the next.
    pub fn has_claims(&self, state: &State) -> bool {
        self.claim_choosers(state).next().is_some()
    }

    fn claim_choosers(&self, state: &State) -> impl Iterator<Item = PluginId> {
        let plugins = self.per_plugin.iter().zip(&state.pipeline.profile(self.profile).plugins);
        let taking_part = plugins.filter(|&(&signed, _)| signed != PluginSignature::Skip).map(|(_, &plugin)| plugin);
        taking_part.filter(|&plugin| state.pipeline.plugin(plugin).hooks.choose_claims)
    }

    /// The program that runs in place of the hooks of the plugin at this position.
    pub(super) fn program(&self, position: usize) -> Option<&Arc<Program>> {
        self.programs.0.iter().find(|&&(it, _)| it == position).map(|(_, program)| program)
    }
}

/// Programs, each with its plugin's position. They follow from the tokens, so they are not compared.
#[derive(Debug)]
pub(super) struct Programs(pub Vec<(usize, Arc<Program>)>);

impl PartialEq for Programs {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Programs {}

impl Hash for Programs {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// What would have to happen for an ask that found no node to find one. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RetryOn {
    /// A node gains room, or is itself changed.
    Room,
    /// Anything happens on any node.
    NodeChange,
    /// Anything at all: an unsigned hook refused this one ask, and may answer differently at any time.
    Anything,
}

/// A set of positions in a profile's list of plugins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PluginMask(u64);

impl PluginMask {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }

    pub fn remove(&mut self, position: usize) {
        self.0 &= !(1 << position);
    }

    fn insert(&mut self, position: usize) {
        self.0 |= 1 << position;
    }
}

impl Iterator for PluginMask {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let position = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(position)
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
    pub(super) cached: Phase,
    /// Runs on every attempt, over the nodes that `cached` lets through.
    pub(super) uncached: Phase,
    /// The plugins of `uncached`, if each depends only on a raw value that can be cached. They then run per group.
    pub(super) grouped: PluginMask,
    /// Whether any hook looks at what runs on a node.
    pub(super) may_ask_about_changes: bool,
    /// The filters and scorers whose programs look across nodes. No ranking can help with them.
    pub(super) across_nodes: PluginMask,
    /// The scorers that give every node the same score. Only a breakdown runs them.
    pub(super) constant: PluginMask,
    /// The filters that programs run, each with its position.
    node_filters: Vec<(usize, NodeFilter)>,
}

impl Attempt {
    pub fn new(state: &State, host: &mut dyn Host, ask: AskId, signature: Interned<Signature>) -> Answer<Self> {
        let mut attempt = Self {
            ask,
            signature,
            refusal: None,
            cached: Phase::default(),
            uncached: Phase::default(),
            grouped: PluginMask::default(),
            may_ask_about_changes: false,
            across_nodes: PluginMask::default(),
            constant: PluginMask::default(),
            node_filters: Vec::new(),
        };
        host.begin();
        attempt.add_filters(state, host)?;
        if attempt.refusal.is_none() {
            attempt.add_scorers(state, host)?;
        }
        let positions = attempt.uncached.domain_filters.union(attempt.uncached.scorers);
        if attempt.uncached.filters.is_empty()
            && attempt.across_nodes.is_empty()
            && positions.into_iter().all(|position| attempt.can_group(state, position))
        {
            attempt.grouped = positions;
        }
        let looks = |position| {
            Some(state.pipeline.plugin(attempt.plugin(state, position)))
                .is_some_and(|it| !it.is_static && (it.hooks.filter || it.hooks.score))
        };
        attempt.may_ask_about_changes =
            attempt.cached.filters.union(attempt.cached.scorers).union(attempt.grouped).any(looks);
        Ok(attempt)
    }

    pub(super) fn plugin(&self, state: &State, position: usize) -> PluginId {
        state.pipeline.profile(self.signature.profile).plugins[position]
    }

    pub(super) fn node_filter(&self, position: usize) -> Option<&NodeFilter> {
        self.node_filters.iter().find(|&&(it, _)| it == position).map(|(_, filter)| filter)
    }

    /// Whether every score comes from a program or a kernel, with no hook to call.
    pub(super) fn is_native(&self, state: &State) -> bool {
        self.cached.scorers.union(self.uncached.scorers).all(|position| {
            let plugin = state.pipeline.plugin(self.plugin(state, position));
            let has_hook = plugin.hooks.score || plugin.hooks.pre_score_sees_nodes;
            self.signature.program(position).is_some() || !(has_hook || plugin.normalization == Normalization::Hook)
        })
    }

    /// What would have to change for the filter at this position to stop refusing.
    pub(super) fn retry_on(&self, state: &State, position: usize) -> RetryOn {
        match self.signature.per_plugin[position] {
            PluginSignature::Unsigned => RetryOn::Anything,
            _ if state.pipeline.plugin(self.plugin(state, position)).is_static => RetryOn::Room,
            _ => RetryOn::NodeChange,
        }
    }

    /// The volumes and DRA devices that the ask would get on a node, or the reason why it cannot have them.
    #[inline]
    pub fn claims_on(&self, state: &State, host: &mut dyn Host, node: NodeId) -> Answer<Result<Claims, Name>> {
        let mut claims = Vec::new();
        for plugin in self.signature.claim_choosers(state) {
            match host.choose_claims(Call { state, plugin, ask: self.ask }, node)? {
                Ok(chosen) => claims.extend(chosen),
                Err(reason) => return Ok(Err(reason)),
            }
        }
        Ok(Ok(Claims::new(claims)))
    }

    /// Whether nothing has to be asked about each node on every attempt.
    pub(super) fn is_fully_cached(&self) -> bool {
        !self.grouped.is_empty() || self.uncached == Phase::default()
    }

    fn can_group(&self, state: &State, position: usize) -> bool {
        let plugin = state.pipeline.plugin(self.plugin(state, position));
        (self.signature.per_plugin[position] != PluginSignature::Unsigned || !plugin.hooks.score)
            && (!self.uncached.scorers.contains(position)
                || (plugin.normalization.goes_by_value() && !plugin.hooks.pre_score_sees_nodes))
    }

    fn add_filters(&mut self, state: &State, host: &mut dyn Host) -> Answer<()> {
        for (position, &signed) in
            self.signature.per_plugin.iter().enumerate().filter(|&(_, &signed)| signed != PluginSignature::Skip)
        {
            let plugin = self.plugin(state, position);
            let hooks = state.pipeline.plugin(plugin).hooks;
            let verdict = match self.signature.program(position) {
                Some(program) if hooks.programs.is_some_and(|it| it.filters) && program.filters(state) => {
                    self.node_filters.push((position, NodeFilter::new(program.clone())));
                    if hooks.filter_domain {
                        self.across_nodes.insert(position);
                    }
                    PreFilterResult::Admit
                }
                Some(_) => PreFilterResult::Skip,
                None if hooks.pre_filter => host.pre_filter(Call { state, plugin, ask: self.ask })?,
                None => PreFilterResult::Admit,
            };
            if hooks.filter_domain && verdict == PreFilterResult::Admit {
                self.uncached.domain_filters.insert(position);
            }
            match verdict {
                PreFilterResult::Refuse(reason) => {
                    let retry_on = if signed == PluginSignature::Unsigned { RetryOn::Anything } else { RetryOn::Room };
                    self.refusal = Some(Refusal { plugin, reason, retry_on });
                    break;
                }
                // No hook may see a node that an earlier filter would have refused, so one uncached filter makes every
                // later hook uncached too. The signed ones among them still answer from `AnswerCache`.
                PreFilterResult::Admit
                    if hooks.filter && (signed == PluginSignature::Unsigned || !self.uncached.filters.is_empty()) =>
                {
                    self.uncached.filters.insert(position);
                }
                PreFilterResult::Admit if hooks.filter => self.cached.filters.insert(position),
                PreFilterResult::Admit | PreFilterResult::Skip => (),
            }
        }
        Ok(())
    }

    fn add_scorers(&mut self, state: &State, host: &mut dyn Host) -> Answer<()> {
        for (position, &signed) in
            self.signature.per_plugin.iter().enumerate().filter(|&(_, &signed)| signed != PluginSignature::Skip)
        {
            let id = self.plugin(state, position);
            let (plugin, call) = (state.pipeline.plugin(id), Call { state, plugin: id, ask: self.ask });
            let hooks = plugin.hooks;
            let has_score = match &plugin.kernel {
                _ if hooks.score => !hooks.domain || plugin.normalization == Normalization::Domains,
                kernel => kernel.as_ref().is_some_and(|kernel| !kernel.skips(&self.signature.demand)),
            };
            let scoring = match self.signature.program(position) {
                _ if !has_score => None,
                Some(program) => program.scoring(state).filter(|_| hooks.programs.is_some_and(|it| it.scores)),
                None if hooks.pre_score && !hooks.pre_score_sees_nodes && !host.pre_score(call, &[])? => None,
                None => Some(Scoring::Node),
            };
            match scoring {
                None => continue,
                Some(Scoring::Constant) => {
                    self.constant.insert(position);
                    continue;
                }
                Some(Scoring::Cluster) => self.across_nodes.insert(position),
                Some(Scoring::Node) => (),
            }
            let across_nodes = scoring == Some(Scoring::Cluster)
                || hooks.pre_score_sees_nodes
                || plugin.normalization != Normalization::AsTheyAre;
            let asked_afresh =
                hooks.score && (signed == PluginSignature::Unsigned || !self.uncached.filters.is_empty());
            let phase = if across_nodes || asked_afresh { &mut self.uncached } else { &mut self.cached };
            phase.scorers.insert(position);
        }
        Ok(())
    }
}
