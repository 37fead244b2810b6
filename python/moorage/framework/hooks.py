"""The hooks a plugin may define, one protocol each.

A hook that is about one ask may take a further parameter, `state`: a dict that belongs to the plugin and lasts for
one attempt to place that ask.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from moorage._core import App, Ask, Cycle, Node
from moorage.framework.plugin import Context, Skip, Wait

if TYPE_CHECKING:
    from moorage.framework.columns import Columns

SortKey = Any
"""A number, a string, or a tuple of those. Lower goes first."""


class Setup(Protocol):
    def setup(self, context: Context) -> None:
        """Called once, before any other hook."""


class Plan(Protocol):
    def plan(self, cycle: Cycle) -> None:
        """Start, evict, move and resize whole jobs. Called before a cycle, after a change or at a `wake_at` time."""


class Sign(Protocol):
    def sign(self, ask: Ask) -> Hashable:
        """Promise that answers depend only on this value and on the node passed in. `None` promises nothing."""


class SignNode(Protocol):
    def sign_node(self, node: Node) -> Hashable:
        """Promise that nodes with equal values get equal answers. `None` promises nothing."""


class PreFilter(Protocol):
    def pre_filter(self, ask: Ask) -> str | Skip | None:
        """Runs once an attempt. A string refuses every node; `SKIP` leaves out this plugin's filter."""


class Filter(Protocol):
    def filter(self, ask: Ask, node: Node) -> str | None:
        """Called for each node that has room. `None` admits; a string is the reason to refuse."""


class PreScore(Protocol):
    def pre_score(self, ask: Ask, nodes: Sequence[Node]) -> Skip | None:
        """Runs once an attempt, with the nodes that passed. Leave `nodes` out if unused: listing them costs time."""


class Score(Protocol):
    def score(self, ask: Ask, node: Node) -> float:
        """From 0 to 100, or any finite number if the plugin normalises."""


class ScoreBatch(Protocol):
    def score_batch(self, ask: Ask, nodes: Columns) -> Any:
        """Instead of `score`: an array with one score per node. A node's score may not depend on the others."""


class NormalizeScore(Protocol):
    def normalize_score(self, ask: Ask, scores: dict[str, float]) -> Mapping[str, float] | None:
        """Bring the scores of all nodes that passed, by id, into 0 to 100: in place, or as a new mapping."""


class Domain(Protocol):
    def domain(self, ask: Ask, node: Node) -> Hashable:
        """Instead of `score`, for a plugin that looks across nodes: the node's topology domain, such as its zone."""


class FilterDomain(Protocol):
    def filter_domain(self, ask: Ask, domain: Any) -> str | None:
        """Called on every attempt, once per value of `domain`. A string refuses all nodes with that value."""


class ScoreDomains(Protocol):
    def score_domains(self, ask: Ask, domains: dict[Any, int]) -> Mapping[Any, float] | Skip:
        """Called on every attempt, with the number of feasible nodes per domain. Scores are 0 to 100."""


class ScoreLayout(Protocol):
    def score_layout(self, asks: Sequence[Ask], nodes: Sequence[Node]) -> float:
        """From 0 to 100, for a gang with a topology and a node for each member. It chooses among the best layouts."""


class PostFilter(Protocol):
    def post_filter(self, ask: Ask) -> Sequence[str] | None:
        """Called if no node fits and the preemption policy finds no victims. Returns keys; those needed are evicted."""


class ChooseDevices(Protocol):
    def choose_devices(self, ask: Ask, node: Node) -> Sequence[int] | None:
        """The indexes of the devices to use on the chosen node. `None` leaves it to the next plugin."""


class Reserve(Protocol):
    def reserve(self, ask: Ask, node: Node) -> str | None:
        """The ask is about to be assumed on this node. A string refuses the node, and the next best is tried."""


class Unreserve(Protocol):
    def unreserve(self, ask: Ask, node: Node) -> None:
        """Undo `reserve`: the allocation was refused, undone or released."""


class Permit(Protocol):
    def permit(self, ask: Ask, node: Node) -> str | Wait | None:
        """The ask is assumed, and not yet announced. `None` allows, a string refuses, and `Wait` delays the answer."""


class PreBind(Protocol):
    def pre_bind(self, ask: Ask, node: Node) -> str | None:
        """Every permit is given: prepare the node. A string refuses."""


class Bind(Protocol):
    def bind(self, ask: Ask, node: Node) -> str | Skip | None:
        """Start the work. `None` says that it is done, `SKIP` leaves it to the next plugin, and a string refuses."""


class PostBind(Protocol):
    def post_bind(self, ask: Ask, node: Node) -> None:
        """The ask is bound, and its allocation is about to be announced."""


class OrderAsk(Protocol):
    def order_ask(self, ask: Ask) -> SortKey:
        """Orders an application's asks, ahead of priority and age. Called once per ask."""


class OrderApp(Protocol):
    def order_app(self, app: App) -> SortKey:
        """Orders a queue's applications, ahead of its policy. Called again when an application's amounts change."""


class OrderVictim(Protocol):
    def order_victim(self, ask: Ask, victim: Ask) -> SortKey:
        """Orders the allocations that may be evicted for `ask`, ahead of the preemption policy's order."""


HOOKS: Mapping[str, type] = {
    "setup": Setup,
    "plan": Plan,
    "sign": Sign,
    "sign_node": SignNode,
    "pre_filter": PreFilter,
    "filter": Filter,
    "pre_score": PreScore,
    "score": Score,
    "score_batch": ScoreBatch,
    "normalize_score": NormalizeScore,
    "domain": Domain,
    "filter_domain": FilterDomain,
    "score_domains": ScoreDomains,
    "score_layout": ScoreLayout,
    "post_filter": PostFilter,
    "choose_devices": ChooseDevices,
    "reserve": Reserve,
    "unreserve": Unreserve,
    "permit": Permit,
    "pre_bind": PreBind,
    "bind": Bind,
    "post_bind": PostBind,
    "order_ask": OrderAsk,
    "order_app": OrderApp,
    "order_victim": OrderVictim,
}
