//! Label selectors, node selectors, taints and tolerations.

use crate::Name;

/// Keys and values, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<[(Name, Name)]>);

impl Labels {
    pub fn new(mut labels: Vec<(Name, Name)>) -> Self {
        labels.sort_unstable();
        labels.dedup_by(|a, b| a.0 == b.0);
        Self(labels.into())
    }

    pub fn get(&self, key: &Name) -> Option<&Name> {
        self.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> + Clone {
        self.0.iter()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumString)]
pub enum Operator {
    #[strum(serialize = "In", serialize = "Equal", serialize = "")]
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Operator {
    /// `Gt` and `Lt` are false unless both operands are 64-bit integers.
    fn accepts(self, value: Option<&Name>, operands: &[Name]) -> bool {
        let number =
            |text: Option<&Name>| text.filter(|it| it.len() < 256)?.parse::<i64>().ok().filter(|&it| it != i64::MIN);
        match self {
            Self::In => value.is_some_and(|value| operands.contains(value)),
            Self::NotIn => value.is_none_or(|value| !operands.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Gt => number(value).zip(number(operands.first())).is_some_and(|(value, bound)| value > bound),
            Self::Lt => number(value).zip(number(operands.first())).is_some_and(|(value, bound)| value < bound),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    pub values: smallvec::SmallVec<[Name; 1]>,
}

impl Requirement {
    pub fn equal(key: Name, value: Name) -> Self {
        Self { key, operator: Operator::In, values: [value].into() }
    }

    pub fn accepts(&self, value: Option<&Name>) -> bool {
        self.operator.accepts(value, &self.values)
    }
}

/// Requirements that must all be met. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Box<[Requirement]>);

impl Selector {
    pub fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_unstable();
        requirements.dedup();
        Self(requirements.into())
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|it| it.accepts(labels.get(&it.key)))
    }

    /// The requirements that an index of labels can look up.
    pub(super) fn lookups(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().filter(|it| it.operator == Operator::In)
    }
}

/// The pods that match `labels`, in `namespaces` or in one that `namespace_selector` matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// `None` matches no pod.
    pub labels: Option<Selector>,
    pub namespaces: smallvec::SmallVec<[Name; 1]>,
    pub namespace_selector: Option<Selector>,
}

impl PodSelector {
    pub fn within(namespace: Name, labels: Option<Selector>) -> Self {
        Self { labels, namespaces: [namespace].into(), namespace_selector: None }
    }
}

/// Requirements on a node's labels and on its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    pub name: Selector,
}

/// The nodes that match any of the terms. An empty term matches no node.
pub type NodeSelector = Vec<NodeTerm>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
}

/// An empty key matches every key, and no effect every effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Name,
    pub operator: Operator,
    pub value: Name,
    pub effect: Option<Effect>,
}

impl Taint {
    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|it| {
            it.effect.is_none_or(|effect| effect == self.effect)
                && (it.key.is_empty() || it.key == self.key)
                && it.operator.accepts(Some(&self.value), std::slice::from_ref(&it.value))
        })
    }
}
