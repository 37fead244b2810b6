//! Trial changes to the ledgers, which commit whole or leave no trace.

use std::ops::Deref;

use smallvec::SmallVec;

use crate::arena::AskId;
use crate::ask::Placement;
use crate::state::State;

enum Undo {
    Unbook(AskId),
    Book(AskId, Placement),
}

/// Dropping it rolls back, so an early return or a plugin's fault cannot leave a change half made.
pub struct Transaction<'a> {
    state: &'a mut State,
    undo: SmallVec<[Undo; 4]>,
}

impl<'a> Transaction<'a> {
    pub fn new(state: &'a mut State) -> Self {
        Self { state, undo: SmallVec::new() }
    }

    pub fn book(&mut self, ask: AskId, placement: Placement) {
        self.state.book(ask, placement);
        self.undo.push(Undo::Unbook(ask));
    }

    /// Take work off its node, and say where it was.
    pub fn lift(&mut self, ask: AskId) -> Placement {
        let placement = self.state.unbook(ask);
        self.undo.push(Undo::Book(ask, placement.clone()));
        placement
    }

    pub fn commit(mut self) {
        self.undo.clear();
    }
}

impl Deref for Transaction<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        while let Some(undo) = self.undo.pop() {
            match undo {
                Undo::Unbook(ask) => drop(self.state.unbook(ask)),
                Undo::Book(ask, placement) => self.state.book(ask, placement),
            }
        }
    }
}
