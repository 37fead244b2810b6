//! What static filters are already known to refuse, so that a blocked ask can be retried without calling any hook.

use super::{Attempt, Ranker, RetryOn, Signature};
use crate::host::{Call, PluginSignature};
use crate::nodes::NodeSet;
use crate::prelude::*;

impl Ranker {
    /// Take out of `nodes` those that a leading static filter has refused for this signature.
    pub fn drop_known_refusals(&mut self, state: &State, signature: &Signature, nodes: &mut NodeSet) {
        let plugins = state.pipeline.profile(signature.profile).plugins.iter().zip(&signature.per_plugin);
        for (&id, &signed) in plugins.filter(|&(_, &signed)| signed != PluginSignature::Skip) {
            let plugin = state.pipeline.plugin(id);
            match signed {
                _ if !plugin.hooks.filter && !plugin.hooks.filter_domain => (),
                PluginSignature::Token(token) if plugin.is_static && !plugin.hooks.filter_domain => {
                    self.answers.drop_refused(state, id, token, nodes);
                }
                // A full scan would call this filter first, and it might fail.
                _ => break,
            }
        }
    }

    /// Whether an attempt is sure to find no node, and would only call hooks whose answers are known.
    pub fn is_known_to_fail(&mut self, state: &State, signature: &Signature) -> bool {
        let plugins = state.pipeline.profile(signature.profile).plugins.iter().zip(&signature.per_plugin);
        let is_unpredictable = |(&id, &signed): (&PluginId, &PluginSignature)| {
            let hooks = state.pipeline.plugin(id).hooks;
            signed == PluginSignature::Unsigned && (hooks.pre_filter || hooks.pre_score)
        };
        if self.full_scan || plugins.into_iter().any(is_unpredictable) {
            return false;
        }
        let mut nodes = state.nodes.scan(signature.partition, &signature.demand);
        self.drop_known_refusals(state, signature, &mut nodes);
        nodes.is_empty()
    }

    /// If a filter or the resource manager refuses this node, what would have to change. Static answers are cached.
    pub fn objection(
        &mut self,
        state: &State,
        host: &mut dyn Host,
        attempt: &Attempt,
        node: NodeId,
    ) -> Answer<Option<RetryOn>> {
        let mut filters = attempt.cached.filters.union(attempt.uncached.filters);
        let in_order = filters.union(attempt.uncached.domain_filters).filter(|_| attempt.refusal.is_none());
        for position in in_order.take_while(|&position| attempt.is_static(state, position)) {
            let PluginSignature::Token(token) = attempt.signature.per_plugin[position] else { break };
            let call = Call { state, plugin: attempt.plugin(state, position), ask: attempt.ask };
            let capacity = self.capacity(state);
            let mut memo = self.answers.open(call, state.pipeline.plugin(call.plugin), token, capacity, &[]);
            if !memo.admitted(host, [node].into_iter())?.contains(node) {
                return Ok(Some(RetryOn::Room));
            }
            filters.remove(position);
        }
        Ok(match attempt.refusal_among(filters, state, host, node)? {
            Some(refusal) => Some(refusal.retry_on),
            None => host.predicate(state, attempt.ask, node)?.map(|_| RetryOn::Anything),
        })
    }
}

impl Attempt {
    /// Whether no filter's answer depends on the work that runs on any node.
    pub fn has_only_static_filters(&self, state: &State) -> bool {
        let mut filters = self.cached.filters.union(self.uncached.filters).union(self.uncached.domain_filters);
        filters.all(|position| self.is_static(state, position))
    }

    fn is_static(&self, state: &State, position: usize) -> bool {
        matches!(self.signature.per_plugin[position], PluginSignature::Token(_))
            && state.pipeline.plugin(self.plugin(state, position)).is_static
            && !self.uncached.domain_filters.contains(position)
    }
}
