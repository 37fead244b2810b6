//! The scheduling cycle: whose turn it is, and what becomes of an ask that cannot act.

use super::waking::NodeChange;
use super::{Engine, Pass};
use crate::arena::AskId;
use crate::ask::Status;
use crate::backlog::{Block, Fate, Watch};
use crate::host::{Answer, Fault, Host};
use crate::ranking::Plan;
use crate::state::{Budget, Excess};

const STEPS_PER_POLL: usize = 32;

pub(super) enum Attempt {
    /// Something was allocated, reserved or released.
    Decided,
    /// Nothing was, but the ask has been filed elsewhere.
    Refiled,
    Blocked(Block),
}

impl Engine {
    /// Decide until nothing more can happen at this instant.
    ///
    /// It ends because each step signs an ask, decides something about one, or parks a lane, and only a decision
    /// brings lanes back. After a fault, what was decided stands and the next call goes on.
    pub fn schedule(&mut self, host: &mut dyn Host) -> Answer<()> {
        self.must_retry_all |= self.ranker.is_full_scan();
        self.retry_the_unpredictable(host);
        let mut steps = 0;
        while self.step(host)? {
            steps += 1;
            if steps % STEPS_PER_POLL == 0 {
                host.poll()?;
            }
        }
        self.set_ask_timers();
        Ok(())
    }

    fn step(&mut self, host: &mut dyn Host) -> Answer<bool> {
        if let Some(&reference @ (ask, _)) = self.unsigned.front() {
            if self.still_there(reference) {
                self.blaming(ask, |engine| engine.sign(host, ask))?;
            }
            self.unsigned.pop_front();
            return Ok(true);
        }
        self.refresh_order(host)?;
        let Some((pass, ask)) = self.front() else { return Ok(false) };
        self.apply_invalidations(host);
        let attempt = self.blaming(ask, |engine| match pass {
            Pass::Reserved => engine.try_reserved(host, ask),
            Pass::Replacement => engine.try_replacement(host, ask),
            Pass::Normal => engine.try_normal(host, ask),
        })?;
        match attempt {
            Attempt::Decided => self.retry_the_unpredictable(host),
            Attempt::Refiled => (),
            Attempt::Blocked(block) => self.park(pass, ask, block),
        }
        Ok(true)
    }

    fn blaming<T>(&mut self, ask: AskId, work: impl FnOnce(&mut Self) -> Answer<T>) -> Answer<T> {
        let result = work(self);
        if matches!(result, Err(Fault::Plugin)) {
            self.set_aside(ask);
        }
        result
    }

    fn sign(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<()> {
        if self.state.asks[ask].status != Status::Pending || self.signature(ask).is_some() {
            return Ok(());
        }
        if self.aside_until(ask).is_none() {
            if self.state.pipeline.orders_asks {
                self.state.asks[ask].rank = host.order_ask(&self.state, ask)?;
            }
            self.waiting.entry(ask).signature = Some(self.ranker.sign(&self.state, host, ask)?);
        }
        self.refile(ask);
        Ok(())
    }

    fn refresh_order(&mut self, host: &mut dyn Host) -> Answer<()> {
        while let Some(id) = self.stale_apps.pop_first() {
            if self.state.apps[id].pending.is_empty() {
                continue;
            }
            // An application whose rank fails keeps its last one.
            let rank = self.state.pipeline.orders_apps.then(|| host.order_app(&self.state, id));
            let app = &mut self.state.apps[id];
            if let Some(Ok(rank)) = &rank {
                app.rank = rank.clone();
            }
            let key = app.order(&self.state.queues[app.queue].settings);
            if key != app.key {
                app.key = key;
                self.backlogs.iter_mut().for_each(|backlog| backlog.rekey_app(&self.state, id));
            }
            if rank == Some(Err(Fault::Interrupt)) {
                self.stale_apps.insert(id);
            }
            rank.transpose()?;
        }
        while let Some(queue) = self.state.queues.pop_stale() {
            let key = self.state.queue_order(queue);
            if key != self.state.queues[queue].key {
                self.state.queues[queue].key = key;
                self.backlogs.iter_mut().for_each(|backlog| backlog.rekey_queue(&self.state, queue));
            }
        }
        Ok(())
    }

    fn front(&mut self) -> Option<(Pass, AskId)> {
        self.state.partitions.iter().find_map(|(_, partition)| {
            let busy = Pass::ALL.into_iter().zip(&mut self.backlogs).filter(|(_, backlog)| !backlog.is_empty());
            busy.into_iter().find_map(|(pass, backlog)| Some((pass, backlog.front(&self.state, partition.root)?)))
        })
    }

    fn park(&mut self, pass: Pass, ask: AskId, block: Block) {
        if pass == Pass::Normal && block.fate == Fate::Alone(ask) {
            self.history_mut(ask).alone = true;
            self.refile(ask);
        }
        self.backlogs[pass as usize].park(&self.state, ask, block);
    }

    /// Only at the start and after a decision, so that a plugin that invalidates as it refuses cannot keep us here.
    fn retry_the_unpredictable(&mut self, host: &mut dyn Host) {
        self.apply_invalidations(host);
        if std::mem::take(&mut self.must_retry_all) {
            self.wake_all();
        }
        self.wake(Watch::Anything);
        if let Some(nodes) = Some(std::mem::take(&mut self.invalidated_nodes)).filter(|nodes| !nodes.is_empty()) {
            let nodes: Vec<_> = nodes.iter().filter_map(|name| self.state.nodes.find(name)).collect();
            nodes.into_iter().for_each(|node| self.node_changed(node, NodeChange::Opened));
        }
    }

    pub(super) fn apply_invalidations(&mut self, host: &mut dyn Host) {
        for (plugin, name) in host.invalidations() {
            let Some(name) = name else {
                self.ranker.forget(plugin);
                self.must_retry_all = true;
                continue;
            };
            if let Some(node) = self.state.nodes.find(&name) {
                self.ranker.forget_shared(plugin);
                self.state.nodes.update_spec(node, |_| ());
                self.invalidated_nodes.push(name);
            }
        }
    }

    pub(super) fn plan(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Plan> {
        let signature = match self.signature(ask) {
            Some(signature) => signature.clone(),
            None => self.ranker.sign(&self.state, host, ask)?,
        };
        Plan::new(&self.state, host, ask, signature)
    }

    /// What holds the ask back before nodes come into it, with the excess if that is what it is.
    pub(super) fn quota_block(&self, ask: AskId) -> Option<(Block, Option<Excess>)> {
        if let Some(budget) = self.state.lacks_slot(self.state.asks[ask].owner()) {
            return Some((Block { fate: Fate::Slot(budget), watch: Watch::Slot(budget) }, None));
        }
        self.state.excesses(ask).next().map(|excess| (self.block_on_excess(ask, excess), Some(excess)))
    }

    fn try_normal(&mut self, host: &mut dyn Host, ask: AskId) -> Answer<Attempt> {
        let (block, nodes_tried) = match self.quota_block(ask) {
            Some((block, Some(Excess { budget: Budget::Queue(_), .. }))) => (block, false),
            Some((block, _)) => return Ok(Attempt::Blocked(block)),
            None => match self.try_nodes(host, ask)? {
                Attempt::Blocked(block) => (block, true),
                done => return Ok(done),
            },
        };
        if self.may_preempt(ask) { self.try_preemption(host, ask, nodes_tried) } else { Ok(Attempt::Blocked(block)) }
    }
}
