"""The base of plugins that count pods per topology domain."""

from collections.abc import Hashable, Mapping

from moorage._core import Ask, Node, Program
from moorage.framework.plugin import SKIP, Skip
from moorage.kube.plugins.base import ProgramPlugin

Domain = tuple[str | None, ...]
"""A node's value for each label key that a program counts by. Where it counts per node, the value is the node's id.

A subclass may append values of its own.
"""


class CountingPlugin(ProgramPlugin):
    """The engine counts the pods. These hooks read its counts, and run only for a subclass or in a full scan."""

    def sign(self, ask: Ask) -> Hashable:
        return self._program(ask) or SKIP

    def sign_node(self, node: Node) -> Hashable:
        return node.id, node.data.metadata.labels

    def domain(self, ask: Ask, node: Node) -> Hashable:
        program, labels = self._program(ask), node.data.metadata.labels
        keys = program.keys if program else ()
        return tuple([node.id if is_per_node and key in labels else labels.get(key) for key, is_per_node in keys])

    def filter_domain(self, ask: Ask, domain: Domain) -> str | None:
        program = self._program(ask)
        return self._engine.filter_domain(program, domain[: len(program.keys)]) if program else None

    def score_domains(self, ask: Ask, domains: Mapping[Domain, int]) -> Mapping[Domain, float] | Skip:
        if not (program := self._program(ask)):
            return SKIP
        rows, width = [domain for domain, nodes in domains.items() for _ in range(nodes)], len(program.keys)
        scores = self._engine.score_domains(program, [row[:width] for row in rows])
        return SKIP if scores is None else dict(zip(rows, scores, strict=True))

    def _program(self, ask: Ask) -> Program | None:
        """None if the plugin has nothing to say about the pod."""
        raise NotImplementedError

    @property
    def _has_own_sign(self) -> bool:
        """Whether a subclass signs. Its signatures need not change with the program, so they must be invalidated."""
        return type(self).sign is not CountingPlugin.sign
