"""Hypothesis strategies. Nodes and asks are keyword arguments, as in `scheduler.add_node(id="n1", **node)`."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from moorage.config import ConfigSource, load_config
from moorage.extras import require
from moorage.scenario import Scenario
from moorage.testing.generate.calls import Call, as_scenario
from moorage.testing.generate.drawing import Fields, ValueGenerator
from moorage.testing.generate.steps import StepGenerator
from moorage.testing.vocabulary import Vocabulary

require("testing", "a property test", "hypothesis", "sortedcontainers")

from hypothesis import strategies as st  # noqa: E402

__all__ = ["asks", "configs", "gangs", "nodes", "queue_trees", "resources", "scenarios"]

DEFAULT = Vocabulary()
_ORDERS: Mapping[str, Sequence[Any]] = {
    "node_order": (None, "binpacking", "registration"),
    "resource_weights": (None, None, {"cpu": 3, "memory": 1}, {"memory": 1}),
    "ask_order": (None, None, "priority"),
}


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(count))


def _rng(draw: st.DrawFn, vocabulary: Vocabulary) -> ValueGenerator:
    return ValueGenerator(lambda count: draw(_below(count)), vocabulary)


@st.composite
def resources(draw: st.DrawFn, vocabulary: Vocabulary = DEFAULT) -> Fields:
    """The amounts that an ask wants."""
    return _rng(draw, vocabulary).each(vocabulary.requests)


@st.composite
def nodes(draw: st.DrawFn, vocabulary: Vocabulary = DEFAULT) -> Fields:
    """The capacity, attributes and devices of a node, for `add_node` or `make_node`."""
    return _rng(draw, vocabulary).node()


@st.composite
def asks(draw: st.DrawFn, vocabulary: Vocabulary = DEFAULT) -> Fields:
    """The resources, GPU, tags, priority and duration of an ask, for `ask` or `make_ask`."""
    return _rng(draw, vocabulary).ask()


@st.composite
def gangs(draw: st.DrawFn, vocabulary: Vocabulary = DEFAULT, config: ConfigSource | None = None) -> list[Call]:
    """The calls that submit one gang, atomic or with placeholders. `call.on(scheduler)` makes each."""
    steps, rng = StepGenerator(load_config(config)), _rng(draw, vocabulary)
    return rng.pick((steps.gang, steps.placeholder_gang))(rng)


@st.composite
def queue_trees(draw: st.DrawFn, vocabulary: Vocabulary = DEFAULT) -> list[Fields]:
    """A configuration's `queues`, with guarantees, maxima, limits and properties."""
    return _rng(draw, vocabulary).queue_tree()


@st.composite
def configs(draw: st.DrawFn, /, vocabulary: Vocabulary = DEFAULT, **switches: Any) -> Fields:
    """A configuration with a queue tree and any orders. Each of `switches` is a value, or a strategy for one."""
    rng = _rng(draw, vocabulary)
    drawn = {name: draw(value) if isinstance(value, st.SearchStrategy) else value for name, value in switches.items()}
    return {"queues": rng.queue_tree(), **rng.each(_ORDERS), **drawn}


@st.composite
def scenarios(
    draw: st.DrawFn,
    vocabulary: Vocabulary = DEFAULT,
    config: ConfigSource | st.SearchStrategy[Any] | None = None,
    max_moves: int = 12,
) -> Scenario:
    """Nodes and applications, then up to `max_moves` bursts of asks, changes to nodes, releases and waits.

    The scenario holds its configuration if that is a mapping; pass any other to `Scenario.run` again.
    """
    source = draw(config) if isinstance(config, st.SearchStrategy) else config
    return as_scenario(source, StepGenerator(load_config(source)).steps(_rng(draw, vocabulary), max_moves))
