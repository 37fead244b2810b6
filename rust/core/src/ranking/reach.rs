//! How far the answers of an ask's filters depend on where other asks are placed.

use super::Signature;
use crate::host::PluginSignature;
use crate::kube::Program;
use crate::prelude::*;

/// What the answer for one node may depend on. Each includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The node itself.
    #[default]
    Static,
    /// The work on that node.
    Node,
    /// What other asks have taken of things that several nodes may share, such as volumes.
    Shared,
    Anything,
}

/// An ask's filters, apart from the programs that count pods.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filters {
    pub reach: Reach,
    /// Whether a hook has to be asked again after another ask is placed.
    pub calls_hooks: bool,
    /// Whether placing another ask may, for all that the engine knows, make a hook admit a node.
    pub may_relent: bool,
}

impl Signature {
    /// The programs that can refuse a node.
    pub fn filtering_programs<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Program> {
        let plugins = &state.pipeline.profile(self.profile).plugins;
        self.programs.0.iter().filter_map(move |(position, program)| {
            let is_enabled = state.pipeline.plugin(plugins[*position]).hooks.programs.is_some_and(|it| it.filters);
            (is_enabled && program.filters(state)).then_some(&**program)
        })
    }

    pub fn filters(&self, state: &State) -> Filters {
        let mut filters = Filters::default();
        if self.filtering_programs(state).any(|it| matches!(it, Program::Ports(_) | Program::Volumes(_))) {
            filters.reach = Reach::Node;
        }
        let plugins = state.pipeline.profile(self.profile).plugins.iter().map(|&id| state.pipeline.plugin(id));
        for (position, (plugin, &signed)) in plugins.zip(&self.per_plugin).enumerate() {
            let reach = match signed {
                PluginSignature::Skip => continue,
                _ if !plugin.hooks.filters() || self.program(position).is_some() => continue,
                PluginSignature::Unsigned => Reach::Anything,
                _ if plugin.hooks.filter_domain => Reach::Anything,
                // A `reserve` hook may invalidate the answers of any plugin.
                _ if plugin.hooks.choose_claims || state.pipeline.has_reserve_hooks => Reach::Shared,
                _ if plugin.is_static => Reach::Static,
                _ => Reach::Node,
            };
            filters.reach = filters.reach.max(reach);
            filters.calls_hooks |= reach > Reach::Static;
            filters.may_relent |= reach == Reach::Anything || !plugin.is_static;
        }
        filters
    }
}
