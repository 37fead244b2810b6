//! What the engine knows of plugins, and the calls that it makes to whoever runs them.

use std::sync::Arc;

use crate::Name;
use crate::arena::{AppId, AskId, Id, NodeId, PluginId, ProfileId};
use crate::claims::Claim;
use crate::devices::Picks;
use crate::kernels::Kernel;
use crate::kube::Program;
use crate::state::State;

pub const MAX_PLUGINS_IN_PROFILE: usize = 64;
pub const MAX_WEIGHT: f64 = 1e6;

/// A plugin's sort key, as bytes that compare like the key. Without one, everything ties.
pub type Rank = Option<Arc<Vec<u8>>>;

/// Which hooks the host runs for a plugin.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hooks {
    pub sign: bool,
    pub sign_node: bool,
    pub pre_filter: bool,
    pub filter: bool,
    pub pre_score: bool,
    pub pre_score_sees_nodes: bool,
    /// Gives each node a raw value: its score, or the token of its domain.
    pub score: bool,
    pub domain: bool,
    pub filter_domain: bool,
    pub post_filter: bool,
    pub choose_devices: bool,
    pub score_layout: bool,
    pub choose_claims: bool,
    pub plan: bool,
    /// Only plans start or evict the work of its profiles.
    pub exclusive_plan: bool,
    /// Set if a program that the plugin signs with is run in place of its filter and score hooks.
    pub programs: Option<ProgramParts>,
}

impl Hooks {
    pub fn filters(self) -> bool {
        self.pre_filter || self.filter || self.filter_domain
    }
}

/// The parts of a plugin's programs that its profile has enabled.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgramParts {
    pub filters: bool,
    pub scores: bool,
}

/// How raw values become scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Normalization {
    #[default]
    AsTheyAre,
    /// As a whole percentage of the highest.
    Max,
    /// 100 less that.
    Reverse,
    /// By the host's `score_domains`.
    Domains,
    /// By the host's `normalize`, which sees every node.
    Hook,
}

impl Normalization {
    /// Whether only the distinct raw values are needed, so that nodes with the same value can be grouped.
    pub fn goes_by_value(self) -> bool {
        matches!(self, Self::Max | Self::Reverse | Self::Domains)
    }
}

#[derive(Clone, Debug)]
pub struct Plugin {
    pub name: Name,
    pub weight: f64,
    /// Its answers ignore what runs on a node.
    pub is_static: bool,
    /// Scores, and chooses devices, where no hook does.
    pub kernel: Option<Kernel>,
    pub hooks: Hooks,
    pub normalization: Normalization,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: Name,
    pub plugins: Vec<PluginId>,
    /// Whether any of them has a `post_filter`.
    pub post_filters: bool,
}

/// Every plugin, and the profiles that they make up. The first profile is the default.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub plugins: Vec<Plugin>,
    pub profiles: Vec<Profile>,
    pub orders_asks: bool,
    pub orders_apps: bool,
    pub orders_victims: bool,
    /// Whether the host must be told when an ask leaves its node, to run `unreserve`.
    pub has_reserve_hooks: bool,
}

impl Pipeline {
    pub fn has_filters(&self) -> bool {
        self.plugins.iter().any(|plugin| plugin.hooks.filters())
    }

    pub fn plugin(&self, id: PluginId) -> &Plugin {
        &self.plugins[id.index()]
    }

    pub fn profile(&self, id: ProfileId) -> &Profile {
        &self.profiles[id.index()]
    }

    pub fn find_profile(&self, name: &str) -> Option<ProfileId> {
        self.profiles.iter().position(|profile| *profile.name == *name).map(ProfileId::new)
    }
}

impl Default for Pipeline {
    fn default() -> Self {
        Self {
            plugins: Vec::new(),
            profiles: vec![Profile { name: "default".into(), plugins: Vec::new(), post_filters: false }],
            orders_asks: false,
            orders_apps: false,
            orders_victims: false,
            has_reserve_hooks: false,
        }
    }
}

/// What a plugin's `sign` says about an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PluginSignature {
    /// The plugin must be asked again at each attempt.
    Unsigned,
    /// The plugin takes no part for this ask.
    Skip,
    /// The plugin gives the same answers for all asks with this token.
    Token(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PreFilterResult {
    Admit,
    Skip,
    Refuse(Name),
}

/// Why a call gave no answer. The host keeps the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A plugin has failed, and the ask backs off.
    Plugin,
    /// The user has interrupted the call, and no ask backs off.
    Interrupt,
}

pub type Answer<T> = Result<T, Fault>;

/// The subject of a call to one plugin.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub state: &'a State,
    pub plugin: PluginId,
    pub ask: AskId,
}

/// Runs hooks, and checks their answers. The engine calls only those that `Hooks` and `Pipeline` declare.
#[allow(unused_variables)]
pub trait Host {
    /// Called now and then during a long run, so that it can be interrupted.
    fn poll(&mut self) -> Answer<()> {
        Ok(())
    }

    /// A new attempt to place an ask starts.
    fn begin(&mut self) {}

    /// Plugins whose answers have gone stale since the last call, for one node or for all.
    fn invalidations(&mut self) -> Vec<(PluginId, Option<Name>)> {
        Vec::new()
    }

    fn sign(&mut self, call: Call) -> Answer<PluginSignature> {
        Ok(PluginSignature::Unsigned)
    }

    /// The program that a token stands for, if any. It is asked for straight after the `sign` that gave the token.
    fn program(&self, token: u64) -> Option<Arc<Program>> {
        None
    }

    fn sign_node(&mut self, call: Call, node: NodeId) -> Answer<Option<u64>> {
        Ok(None)
    }

    fn pre_filter(&mut self, call: Call) -> Answer<PreFilterResult> {
        Ok(PreFilterResult::Admit)
    }

    /// The reason to refuse, if any.
    fn filter(&mut self, call: Call, node: NodeId) -> Answer<Option<Name>> {
        Ok(None)
    }

    /// Whether the plugin will score.
    fn pre_score(&mut self, call: Call, nodes: &[NodeId]) -> Answer<bool> {
        Ok(true)
    }

    /// One score per node.
    fn score(&mut self, call: Call, nodes: &[NodeId]) -> Answer<Vec<f64>> {
        Ok(vec![0.0; nodes.len()])
    }

    fn normalize(&mut self, call: Call, nodes: &[NodeId], scores: &mut [f64]) -> Answer<()> {
        Ok(())
    }

    /// The reason to refuse all nodes of a domain, if any.
    fn filter_domain(&mut self, call: Call, domain: f64) -> Answer<Option<Name>> {
        Ok(None)
    }

    /// One score per domain, given with its number of nodes; or `None` to skip.
    fn score_domains(&mut self, call: Call, domains: &[(f64, usize)]) -> Answer<Option<Vec<f64>>> {
        Ok(None)
    }

    /// The score of one way to place a gang's members.
    fn score_layout(&mut self, call: Call, layout: &[(AskId, NodeId)]) -> Answer<f64> {
        Ok(0.0)
    }

    /// The running asks to evict for one that found no node.
    fn post_filter(&mut self, call: Call) -> Answer<Vec<AskId>> {
        Ok(Vec::new())
    }

    fn choose_devices(&mut self, call: Call, node: NodeId) -> Answer<Option<Picks>> {
        Ok(None)
    }

    /// What the ask's claims would get on a node, or the reason to refuse it. The call changes nothing.
    fn choose_claims(&mut self, call: Call, node: NodeId) -> Answer<Result<Vec<Arc<Claim>>, Name>> {
        Ok(Ok(Vec::new()))
    }

    fn has_predicate(&self) -> bool {
        false
    }

    /// The resource manager's reason to refuse a node, if any.
    fn predicate(&mut self, state: &State, ask: AskId, node: NodeId) -> Answer<Option<Name>> {
        Ok(None)
    }

    /// Run every `reserve` hook. On a refusal or a fault, the host undoes those that have already run.
    ///
    /// Plugins whose entry in `signatures` skips the ask are left out. Work that already runs has no entries.
    fn reserve(
        &mut self,
        state: &State,
        ask: AskId,
        signatures: &[PluginSignature],
        node: NodeId,
    ) -> Answer<Option<Name>> {
        Ok(None)
    }

    /// Undo `reserve` for a trial that has failed.
    fn unreserve(&mut self, state: &State, asks: &[AskId]) -> Answer<()> {
        Ok(())
    }

    fn order_ask(&mut self, state: &State, ask: AskId) -> Answer<Rank> {
        Ok(None)
    }

    fn order_app(&mut self, state: &State, app: AppId) -> Answer<Rank> {
        Ok(None)
    }

    fn order_victim(&mut self, state: &State, ask: AskId, victim: AskId) -> Answer<Rank> {
        Ok(None)
    }
}

/// The host of a pipeline that has only kernels.
pub struct NoHooks;

impl Host for NoHooks {}
