//! The best of many entries, kept as they change.

use std::hint::select_unpredictable;

use crate::arena::NodeId;
use crate::nodes::{Nodes, TieBreak};

/// Four entries lie in two cache lines.
pub const ARITY: usize = 4;

/// Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    cost: i64,
    order: u64,
    name_rank: u32,
    pub node: NodeId,
}

impl Entry {
    #[inline]
    pub fn new(nodes: &Nodes, node: NodeId, points: i64) -> Self {
        let TieBreak { order, name_rank } = nodes.tie_break(node);
        Self { cost: -points, order, name_rank, node }
    }

    pub fn points(&self) -> i64 {
        -self.cost
    }

    pub fn plus(self, points: i64) -> Self {
        Self { cost: self.cost - points, ..self }
    }

    /// The lesser of two entries without a branch, which the processor would often mispredict.
    #[inline]
    fn better<'a>(&'a self, other: &'a Self) -> &'a Self {
        let leading = |entry: &Self| i128::from(entry.cost) << 64 | i128::from(entry.order);
        select_unpredictable(leading(self) < leading(other) + i128::from(self.name_rank < other.name_rank), self, other)
    }
}

/// Entries stay where they are put. Each round above them holds the winner of every `ARITY` below.
///
/// Changes are played out together by `settle`, so that those close to one another share their matches.
#[derive(Clone, Debug)]
pub struct Tournament {
    rounds: Vec<Vec<Entry>>,
    /// The matches of the first round that are to be played again.
    unsettled: Vec<u32>,
    resized: bool,
}

impl Default for Tournament {
    fn default() -> Self {
        Self { rounds: vec![Vec::new()], unsettled: Vec::new(), resized: false }
    }
}

impl Tournament {
    pub fn entries(&self) -> &[Entry] {
        &self.rounds[0]
    }

    /// Round 0 holds the entries, and the last one the winner.
    pub fn rounds(&self) -> &[Vec<Entry>] {
        &self.rounds
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) {
        self.unsettle(self.rounds[0].len());
        self.rounds[0].push(entry);
        self.resized = true;
    }

    #[inline]
    pub fn set(&mut self, index: usize, entry: Entry) {
        self.rounds[0][index] = entry;
        self.unsettle(index);
    }

    /// The last entry takes its place.
    pub fn swap_remove(&mut self, index: usize) {
        self.rounds[0].swap_remove(index);
        self.resized = true;
        self.unsettle(index);
        self.unsettle(self.rounds[0].len().saturating_sub(1));
    }

    pub fn settle(&mut self) {
        let Self { rounds, unsettled, .. } = self;
        if let ([game], false) = (&unsettled[..], std::mem::take(&mut self.resized)) {
            let (mut game, (mut below, above)) = (*game as usize, rounds.split_first_mut().expect("round 0 exists"));
            for winners in above {
                winners[game] = *winner(below, game);
                (below, game) = (winners, game / ARITY);
            }
            return unsettled.clear();
        }
        if !unsettled.is_sorted() {
            unsettled.sort_unstable();
            unsettled.dedup();
        }
        let mut top = 0;
        while rounds[top].len() > 1 {
            if rounds.len() == top + 1 {
                rounds.push(Vec::new());
            }
            let [below, winners] = rounds.get_disjoint_mut([top, top + 1]).expect("both rounds exist");
            play(below, winners, unsettled);
            top += 1;
        }
        rounds.truncate(top + 1);
        unsettled.clear();
    }

    pub fn is_sound(&self) -> bool {
        let follows =
            |pair: &[Vec<Entry>]| pair[0].chunks(ARITY).map(|it| it.iter().min()).eq(pair[1].iter().map(Some));
        self.is_settled() && self.rounds.windows(2).all(follows) && self.rounds.last().is_some_and(|it| it.len() <= 1)
    }

    #[inline]
    fn unsettle(&mut self, index: usize) {
        let game = (index / ARITY) as u32;
        if self.unsettled.last() != Some(&game) {
            self.unsettled.push(game);
        }
    }
}

#[inline(always)]
fn winner(below: &[Entry], game: usize) -> &Entry {
    match &below[ARITY * game..] {
        [a, b, c, d, ..] => a.better(b).better(c.better(d)),
        last => last.iter().fold(&last[0], Entry::better),
    }
}

/// Play these matches, which are in order, and leave in their place those of the next round that they lead to.
#[inline]
fn play(below: &[Entry], winners: &mut Vec<Entry>, games: &mut Vec<u32>) {
    let size = below.len().div_ceil(ARITY);
    if winners.len() != size {
        // The last match that stays may have gained or lost players, and all after it are new.
        let first = winners.len().min(size).saturating_sub(1) as u32;
        winners.resize(size, below[0]);
        games.truncate(games.partition_point(|&game| game < first));
        games.extend(first..size as u32);
    }
    let mut next = 0;
    for place in 0..games.len() {
        let game = games[place] as usize;
        winners[game.min(size - 1)] = *winner(below, game.min(size - 1));
        let above = (game / ARITY) as u32;
        if next == 0 || games[next - 1] != above {
            games[next] = above;
            next += 1;
        }
    }
    games.truncate(next);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::arena::Id;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_round_holds_the_winners(steps in prop::collection::vec((0..4, 0..999_usize, 1..30_u32, 0..9_i64), 0..60)) {
            let (mut tournament, mut name_order) = (Tournament::default(), 0..);
            for (step, index, times, cost) in steps {
                for name_rank in name_order.by_ref().take(times as usize) {
                    let entry = Entry { cost, order: u64::from(name_rank % 3), name_rank, node: NodeId::new(0) };
                    match (step, (index * name_rank as usize).checked_rem(tournament.entries().len())) {
                        (0, Some(index)) => tournament.swap_remove(index),
                        (1, Some(index)) => tournament.set(index, entry),
                        (0 | 1, None) => (),
                        _ => tournament.push(entry),
                    }
                }
                if index % 2 == 0 {
                    tournament.settle();
                    prop_assert!(tournament.is_sound());
                }
            }
        }
    }
}
