//! What a resource manager reports of volumes and DRA devices, and waking the asks that freed ones could help.

use crate::claims::{Claims, Draw};
use crate::engine::{ClusterEvent, Engine, NodeChange};
use crate::nodes::NodeSet;
use crate::prelude::*;

impl Engine {
    /// Replace what the cluster says that a claim draws. If that `settles` it, the asks' choices for it no longer count.
    pub fn report_claim(&mut self, key: &Name, draws: Vec<Draw>, settles: bool) {
        let freed = self.state.report_claim(key, draws, settles);
        self.pools_freed(&self.state.claims.readers_of(&freed));
    }

    /// Give running work the claims that it had before it was withdrawn and submitted again.
    pub fn restore_claims(&mut self, ask: AskId, mut claims: Claims) {
        let State { asks, nodes, claims: ledger, .. } = &mut self.state;
        if let Some(placement) = asks[ask].placement.as_mut().filter(|it| it.claims.is_empty()) {
            ledger.enter(nodes, ask, &claims);
            claims.set_started(true);
            placement.claims = claims;
        }
    }

    /// A pool no longer exists, so no answer depends on it.
    pub fn forget_pool(&mut self, pool: &str) {
        self.state.claims.forget_readers(pool);
    }

    /// The nodes for which a pool was read that has changed since the last call.
    pub fn take_nodes_with_changed_pools(&mut self) -> Vec<Name> {
        let outdated = self.state.claims.take_outdated();
        outdated.iter().filter_map(|node| Some(self.state.nodes.get(node)?.name.clone())).collect()
    }

    /// Take an ask off its node for good, with its claims. Returns the node.
    #[inline]
    pub(crate) fn remove_from_node(&mut self, ask: AskId) -> NodeId {
        self.state.asks[ask].placement.iter_mut().for_each(|placement| placement.claims.set_started(false));
        let Placement { node, claims, .. } = self.state.remove_from_node(ask);
        if !claims.is_empty() {
            self.pools_freed(&self.state.claims.readers_of(claims.pools()));
        }
        node
    }

    fn pools_freed(&mut self, readers: &NodeSet) {
        for node in readers.iter() {
            if self.state.nodes.get(node).is_some() {
                self.notify(ClusterEvent::Node(node, NodeChange::Opened));
            }
        }
    }
}
