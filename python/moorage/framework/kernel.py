"""The base of built-ins whose per-node arithmetic runs in Rust."""

from collections.abc import Hashable, Mapping

from moorage._core import Ask, Kernel, Node
from moorage.errors import InputError
from moorage.framework.plugin import Plugin

MAX_RESOURCE_WEIGHT = 10_000


class KernelPlugin(Plugin):
    """The engine calls `kernel` directly, unless a subclass overrides `score`.

    A subclass that adds or overrides a hook is unsigned until it defines its own `sign`.
    """

    kernel: Kernel

    def sign(self, ask: Ask) -> Hashable:
        return ask.resources, ask.gpu

    def score(self, ask: Ask, node: Node) -> float:
        return self.kernel.score(ask, node)

    def choose_devices(self, ask: Ask, node: Node) -> list[int] | None:
        return self.kernel.choose_devices(ask, node)


def resource_weights(resources: Mapping[str, int] | None) -> list[tuple[str, int]]:
    """Validate the weights of a score over resources. By default CPU and memory weigh the same."""
    if resources is None:
        return [("cpu", 1), ("memory", 1)]
    if not isinstance(resources, Mapping):
        raise InputError(f"resources must map names to weights, not {resources!r}")
    for name, weight in resources.items():
        if not isinstance(name, str):
            raise InputError(f"a resource's name must be text, not {name!r}")
        if not isinstance(weight, int) or not 0 <= weight <= MAX_RESOURCE_WEIGHT:
            raise InputError(f"the weight of {name} must be an integer from 0 to {MAX_RESOURCE_WEIGHT}, not {weight!r}")
    return list(resources.items())
