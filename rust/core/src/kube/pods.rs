//! The pods by their labels, and their affinity terms by the labels that those select.
//!
//! Pods that agree on all `PodFacts` form a *class*. A class lists where its members are, so moving a pod changes one
//! entry, and counting the pods of a selector looks only at the classes that have one of its labels.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;
use smallvec::SmallVec;

use super::selectors::{Labels, PodSelector, Requirement, Selector};
use crate::error::{Discrepancy, verify};
use crate::prelude::*;
use crate::state::Asks;

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
const ANY_ADDRESS: &str = "0.0.0.0";
/// A tally that is further behind than this counts afresh.
const LONGEST_JOURNAL: usize = 1024;

/// A pod affinity or anti-affinity term. It is required if it has no weight.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub pods: PodSelector,
    pub topology_key: Name,
    pub is_anti: bool,
    pub weight: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub protocol: Name,
    pub port: u16,
    pub address: Name,
}

impl HostPort {
    fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address == other.address || self.address == ANY_ADDRESS || other.address == ANY_ADDRESS)
    }
}

/// What the default plugins read of the other pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodFacts {
    pub namespace: Name,
    pub labels: Labels,
    /// The name of the pod's controller.
    pub controller: Option<Name>,
    pub terms: Box<[Arc<Term>]>,
    pub host_ports: Box<[HostPort]>,
    /// How many of its volumes may have to be attached.
    pub volumes: i32,
}

impl PodFacts {
    pub(super) fn uses_any(&self, ports: &[HostPort]) -> bool {
        self.host_ports.iter().any(|taken| ports.iter().any(|port| port.clashes_with(taken)))
    }

    fn postings(&self) -> SmallVec<[u64; 8]> {
        let labels = self.labels.iter().map(|(key, value)| Posting::Label(key, value));
        let ports = self.host_ports.iter().map(|it| Posting::Port(it.port));
        let controller = self.controller.iter().map(|name| Posting::Controller(&self.namespace, name));
        distinct(labels.chain(ports).chain(controller).chain([Posting::Namespace(&self.namespace)]).map(hash))
    }
}

/// A key of the inverted index of classes. Only its hash is stored, so a class that is found may not match.
#[derive(Hash)]
enum Posting<'a> {
    Namespace(&'a Name),
    Label(&'a Name, &'a Name),
    Controller(&'a Name, &'a Name),
    Port(u16),
}

/// What a term is listed under: a namespace and a label of the pods that it selects. `None` stands for any.
type Anchor<'a> = (Option<&'a Name>, Option<(&'a Name, &'a Name)>);

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> SmallVec<[T; 8]> {
    let mut values: SmallVec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// Where a pod is counted. A pod that only has room held is not counted anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub node: NodeId,
    pub is_terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Member {
    ask: AskId,
    location: Option<Location>,
    is_waiting: bool,
}

impl Member {
    fn new(ask: AskId, placement: Option<&Placement>) -> Self {
        let location = placement
            .filter(|it| it.ledger_state != LedgerState::Held)
            .map(|it| Location { node: it.node, is_terminating: it.ledger_state == LedgerState::Releasing });
        Self { ask, location, is_waiting: placement.is_none_or(|it| it.ledger_state.is_earmark()) }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Class {
    pub facts: PodFacts,
    members: SmallVec<[Member; 1]>,
    waiting: i32,
    /// The clock when a member last came to a node or left one, or 0 if none has.
    pub moved_at: u64,
}

impl Class {
    pub fn located(&self) -> impl Iterator<Item = (AskId, Location)> {
        self.members.iter().filter_map(|member| Some((member.ask, member.location?)))
    }

    pub fn locations(&self) -> impl Iterator<Item = Location> {
        self.members.iter().filter_map(|member| member.location)
    }

    fn waiting(&self) -> impl Iterator<Item = AskId> {
        let members = if self.waiting > 0 { &self.members[..] } else { &[] };
        members.iter().filter(|member| member.is_waiting).map(|member| member.ask)
    }
}

/// The classes that have one affinity term, and where that term is listed.
#[derive(Clone, Debug)]
struct Carriers {
    serial: u64,
    anchors: SmallVec<[u64; 8]>,
    /// A class is listed once for each time that it has the term.
    classes: SmallVec<[u32; 4]>,
}

/// Terms, each with its serial.
type NumberedTerms = SmallVec<[(u64, Arc<Term>); 1]>;

#[derive(Clone, Debug, Default)]
pub struct PodIndex {
    classes: Slab<Class>,
    by_facts: HashTable<u32>,
    postings: FxHashMap<u64, SmallVec<[u32; 4]>>,
    /// By ask: its class, and its place among the members.
    places: Vec<Option<(u32, u32)>>,
    terms: FxHashMap<Arc<Term>, Carriers>,
    terms_by_anchor: FxHashMap<u64, NumberedTerms>,
    term_serial: u64,
    namespaces: FxHashMap<Name, Labels>,
    /// By node slot, the sum of its pods' `volumes`.
    volumes: Vec<i32>,
    /// The latest pods to come to a node (1) or leave one (-1), each with its class.
    journal: Vec<(u32, Location, i32)>,
    journal_start: u64,
    waiting: i32,
    /// Pending asks whose signatures are out of date.
    stale: BTreeSet<AskId>,
}

impl PodIndex {
    pub fn describe(&mut self, ask: AskId, placement: Option<&Placement>, facts: PodFacts) {
        if self.facts_of(ask) == Some(&facts) {
            return;
        }
        self.remove(ask);
        let known = self.by_facts.find(hash(&facts), |&class| self.classes[class as usize].facts == facts).copied();
        let class = known.unwrap_or_else(|| self.add_class(facts));
        self.join(class, ask, placement);
    }

    /// Give a new ask the facts of another, if that has any.
    pub fn describe_like(&mut self, ask: AskId, placement: Option<&Placement>, original: AskId) {
        self.remove(ask);
        if let Some(&Some((class, _))) = self.places.get(original.index()) {
            self.join(class, ask, placement);
        }
    }

    fn join(&mut self, class: u32, ask: AskId, placement: Option<&Placement>) {
        let (members, member) = (&mut self.classes[class as usize].members, Member::new(ask, placement));
        self.places.resize(self.places.len().max(ask.index() + 1), None);
        self.places[ask.index()] = Some((class, members.len() as u32));
        members.push(member);
        self.count(class, member, 1);
    }

    /// Returns whether a term may now select other pods than it did.
    pub fn set_namespace(&mut self, name: Name, labels: &Labels) -> bool {
        let is_implied = |(key, value): &&(Name, Name)| key == NAMESPACE_NAME && *value == name;
        let labels = Labels::new(labels.iter().filter(|label| !is_implied(label)).cloned().collect());
        let has_changed = self.namespaces.remove(&name).unwrap_or_default() != labels;
        let has_pods = !self.posted(Posting::Namespace(&name)).is_empty();
        self.namespaces.extend((labels != Labels::default()).then_some((name, labels)));
        self.restart_journal();
        let reads_labels = |term: &Arc<Term>| term.pods.namespace_selector.as_ref().is_some_and(|it| !it.is_empty());
        has_changed && has_pods && self.terms.keys().any(reads_labels)
    }

    /// Have the pending pods that a selector matches signed again before their next attempt.
    pub fn mark_selected_stale(&mut self, pods: &PodSelector) {
        if self.waiting > 0 {
            let waiting = self.candidates(pods).filter(|it| it.waiting > 0 && self.selects(pods, &it.facts));
            let asks: Vec<_> = waiting.flat_map(Class::waiting).collect();
            self.stale.extend(asks);
        }
    }

    /// The same for the pending pods whose controller has this name.
    pub fn mark_owned_stale(&mut self, namespace: &Name, controller: &Name) {
        let owned = self.posted(Posting::Controller(namespace, controller)).iter();
        let asks: Vec<_> = owned.flat_map(|&class| self.class(class).waiting()).collect();
        self.stale.extend(asks);
    }

    pub(crate) fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(crate) fn take_stale(&mut self) -> BTreeSet<AskId> {
        std::mem::take(&mut self.stale)
    }

    /// An ask has entered a node's ledger, or left it.
    #[inline]
    pub(crate) fn moved(&mut self, ask: AskId, placement: Option<&Placement>) {
        if let Some(&Some((class, place))) = self.places.get(ask.index()) {
            let new = Member::new(ask, placement);
            let old = std::mem::replace(&mut self.classes[class as usize].members[place as usize], new);
            self.count(class, old, -1);
            self.count(class, new, 1);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, ask: AskId) {
        if let Some((class, place)) = self.places.get_mut(ask.index()).and_then(Option::take) {
            self.remove_member(class, place);
        }
    }

    pub(super) fn facts_of(&self, ask: AskId) -> Option<&PodFacts> {
        self.places.get(ask.index())?.map(|(class, _)| &self.class(class).facts)
    }

    pub(super) fn volumes(&self) -> &[i32] {
        &self.volumes
    }

    pub(super) fn clock(&self) -> u64 {
        self.journal_start + self.journal.len() as u64
    }

    /// The pods that have come to a node or left one since `clock`, or `None` if those are no longer known.
    pub(super) fn since(&self, clock: u64) -> Option<impl Iterator<Item = (&PodFacts, Location, i32)>> {
        let entries = self.journal.get(clock.checked_sub(self.journal_start)? as usize..)?;
        Some(entries.iter().map(|&(class, location, change)| (&self.class(class).facts, location, change)))
    }

    pub(super) fn selects(&self, pods: &PodSelector, facts: &PodFacts) -> bool {
        let selects_namespace = |selector: &Selector| {
            let labels = if selector.is_empty() { None } else { self.namespaces.get(&facts.namespace) };
            let value =
                |key: &Name| labels.and_then(|it| it.get(key)).or((key == NAMESPACE_NAME).then_some(&facts.namespace));
            selector.requirements().iter().all(|it| it.accepts(value(&it.key)))
        };
        pods.labels.as_ref().is_some_and(|selector| selector.matches(&facts.labels))
            && (pods.namespaces.contains(&facts.namespace)
                || pods.namespace_selector.as_ref().is_some_and(selects_namespace))
    }

    /// A superset of the classes that the selector matches: those under its rarest label or namespace.
    pub(super) fn candidates(&self, pods: &PodSelector) -> impl Iterator<Item = &Class> + use<'_> {
        type Lists<'a> = SmallVec<[&'a [u32]; 2]>;
        let by_label = pods.labels.iter().flat_map(Selector::lookups).map(|Requirement { key, values, .. }| {
            values.iter().map(|value| self.posted(Posting::Label(key, value))).collect::<Lists>()
        });
        let by_namespace = (pods.namespace_selector.is_none())
            .then(|| pods.namespaces.iter().map(|name| self.posted(Posting::Namespace(name))).collect());
        let nothing = pods.labels.is_none().then(Lists::new);
        let size = |lists: &Lists| lists.iter().map(|list| list.len()).sum::<usize>();
        let (listed, merged) = match by_label.chain(by_namespace).chain(nothing).min_by_key(size).as_deref() {
            Some(&[only]) => (only, SmallVec::new()),
            Some(lists) => (&[][..], distinct(lists.iter().copied().flatten().copied())),
            None => (&[][..], self.classes.iter().map(|(class, _)| class as u32).collect()),
        };
        listed.iter().copied().chain(merged).map(|class| self.class(class))
    }

    /// The classes that have a term, each as many times as it has it.
    pub(super) fn carrying(&self, term: &Term) -> impl Iterator<Item = &Class> + use<'_> {
        self.terms.get(term).into_iter().flat_map(|carriers| &carriers.classes).map(|&class| self.class(class))
    }

    /// The classes that have a host port which clashes with one of these.
    pub(super) fn using(&self, ports: &[HostPort]) -> impl Iterator<Item = &Class> {
        let listed = ports.iter().flat_map(|it| self.posted(Posting::Port(it.port)));
        listed.map(|&class| self.class(class)).filter(|class| class.facts.uses_any(ports))
    }

    /// The distinct terms that select a pod, oldest first. Those of pending pods are included.
    pub(super) fn terms_selecting(&self, facts: &PodFacts) -> Vec<&Arc<Term>> {
        if self.terms.is_empty() {
            return Vec::new();
        }
        let labels = facts.labels.iter().map(|(key, value)| Some((key, value))).chain([None]);
        let anchors = labels.flat_map(|label| [(Some(&facts.namespace), label), (None, label)]);
        let near = anchors.filter_map(|anchor: Anchor| self.terms_by_anchor.get(&hash(anchor))).flatten();
        let mut found: Vec<_> = near.filter(|(_, term)| self.selects(&term.pods, facts)).collect();
        found.sort_unstable_by_key(|&(serial, _)| serial);
        found.dedup_by_key(|(serial, _)| *serial);
        found.into_iter().map(|(_, term)| term).collect()
    }

    pub(crate) fn audit(&self, asks: &Asks) -> Result<(), Discrepancy> {
        let (mut volumes, mut waiting, mut members) = (vec![0; self.volumes.len()], 0, 0);
        for (id, class) in &self.classes {
            for (place, member) in class.members.iter().enumerate() {
                let current = asks.get(member.ask).map(|ask| Member::new(member.ask, ask.placement.as_ref()));
                verify!(current == Some(*member), "the index has a pod in the wrong place");
                verify!(
                    self.places[member.ask.index()] == Some((id as u32, place as u32)),
                    "a pod is in the wrong class"
                );
            }
            class.locations().for_each(|location| volumes[location.node.index()] += class.facts.volumes);
            let is_posted = |key: &u64| self.postings.get(key).is_some_and(|list| list.contains(&(id as u32)));
            verify!(class.facts.postings().iter().all(is_posted), "a class of pods is not found by its labels");
            let of_class = class.members.iter().filter(|member| member.is_waiting).count() as i32;
            verify!(of_class == class.waiting && !class.members.is_empty(), "a class of pods has the wrong size");
            (waiting, members) = (waiting + of_class, members + class.members.len());
        }
        let listed = (&self.volumes, self.waiting, self.places.iter().flatten().count());
        verify!(listed == (&volumes, waiting, members), "the index of pods has the wrong totals");
        let carried: usize = self.terms.values().map(|carriers| carriers.classes.len()).sum();
        let stated: usize = self.classes.iter().map(|(_, class)| class.facts.terms.len()).sum();
        verify!(carried == stated, "the index of affinity terms has the wrong size");
        Ok(())
    }

    fn class(&self, class: u32) -> &Class {
        &self.classes[class as usize]
    }

    fn posted(&self, posting: Posting) -> &[u32] {
        self.postings.get(&hash(posting)).map_or(&[], |classes| classes)
    }

    fn count(&mut self, id: u32, member: Member, change: i32) {
        let (class, waiting) = (&mut self.classes[id as usize], change * i32::from(member.is_waiting));
        (class.waiting, self.waiting) = (class.waiting + waiting, self.waiting + waiting);
        let Some(location) = member.location else { return };
        if self.volumes.len() <= location.node.index() {
            self.volumes.resize(location.node.index() + 1, 0);
        }
        self.volumes[location.node.index()] += change * class.facts.volumes;
        if self.journal.len() == LONGEST_JOURNAL {
            self.restart_journal();
        }
        self.journal.push((id, location, change));
        self.classes[id as usize].moved_at = self.clock();
    }

    /// Make every tally count afresh.
    fn restart_journal(&mut self) {
        self.journal_start = self.clock() + 1;
        self.journal.clear();
    }

    fn add_class(&mut self, mut facts: PodFacts) -> u32 {
        let id = self.classes.vacant_key() as u32;
        for term in &mut facts.terms {
            match self.terms.get_key_value(term) {
                Some((known, _)) => *term = known.clone(),
                None => self.add_term(term),
            }
            self.terms.get_mut(term).expect("the term has been added").classes.push(id);
        }
        facts.postings().into_iter().for_each(|key| self.postings.entry(key).or_default().push(id));
        let of_facts = hash(&facts);
        self.classes.insert(Class { facts, members: SmallVec::new(), waiting: 0, moved_at: 0 });
        self.by_facts.insert_unique(of_facts, id, |&class| hash(&self.classes[class as usize].facts));
        id
    }

    fn remove_member(&mut self, id: u32, place: u32) {
        let members = &mut self.classes[id as usize].members;
        let (member, is_last) = (members.swap_remove(place as usize), members.is_empty());
        members.get(place as usize).into_iter().for_each(|moved| self.places[moved.ask.index()] = Some((id, place)));
        self.count(id, member, -1);
        self.stale.remove(&member.ask);
        if is_last {
            self.remove_class(id);
        }
    }

    fn remove_class(&mut self, id: u32) {
        fn unlist(list: &mut SmallVec<[u32; 4]>, class: u32) -> bool {
            list.swap_remove(list.iter().rposition(|&it| it == class).expect("a class is listed until it is removed"));
            list.is_empty()
        }
        let facts = self.classes.remove(id as usize).facts;
        self.by_facts.find_entry(hash(&facts), |&it| it == id).expect("a class is found by its facts").remove();
        self.restart_journal();
        for key in facts.postings() {
            if self.postings.get_mut(&key).is_some_and(|classes| unlist(classes, id)) {
                self.postings.remove(&key);
            }
        }
        for term in &facts.terms {
            if self.terms.get_mut(term).is_some_and(|carriers| unlist(&mut carriers.classes, id)) {
                self.remove_term(term);
            }
        }
    }

    fn add_term(&mut self, term: &Arc<Term>) {
        let PodSelector { labels, namespaces, namespace_selector } = &term.pods;
        let namespaces: Vec<_> =
            if namespace_selector.is_some() { vec![None] } else { namespaces.iter().map(Some).collect() };
        let anchors_of = |requirement: Option<&Requirement>| {
            let labels: Vec<_> =
                requirement.map_or(vec![None], |it| it.values.iter().map(|value| Some((&it.key, value))).collect());
            distinct(namespaces.iter().flat_map(|&it| labels.iter().map(move |&label| hash((it, label)))))
        };
        // Anchoring at the least used label keeps each list short, even if all terms share some label.
        let terms_listed = |anchors: &SmallVec<[u64; 8]>| -> usize {
            anchors.iter().filter_map(|anchor| self.terms_by_anchor.get(anchor)).map(SmallVec::len).sum()
        };
        let choices = labels.iter().flat_map(Selector::lookups).map(|it| anchors_of(Some(it)));
        let anchors = choices.min_by_key(terms_listed).unwrap_or_else(|| anchors_of(None));
        self.term_serial += 1;
        let serial = self.term_serial;
        anchors.iter().for_each(|&it| self.terms_by_anchor.entry(it).or_default().push((serial, term.clone())));
        self.terms.insert(term.clone(), Carriers { serial, anchors, classes: SmallVec::new() });
        self.mark_selected_stale(&term.pods);
    }

    fn remove_term(&mut self, term: &Term) {
        let Carriers { serial, anchors, .. } = self.terms.remove(term).expect("only a known term is removed");
        for anchor in anchors {
            let terms = self.terms_by_anchor.entry(anchor).or_default();
            terms.retain(|&mut (it, _)| it != serial);
            if terms.is_empty() {
                self.terms_by_anchor.remove(&anchor);
            }
        }
        self.mark_selected_stale(&term.pods);
    }
}
