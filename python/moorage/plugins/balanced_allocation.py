from collections.abc import Sequence

from moorage._core import Kernel
from moorage.errors import InputError
from moorage.framework.kernel import KernelPlugin


class BalancedAllocation(KernelPlugin):
    """Prefer nodes whose `resources` would be used in equal fractions. An ask for none of them is skipped.

    With `improvement`, as from Kubernetes 1.36, it scores how the ask changes the balance; without, the balance after.
    """

    def __init__(self, resources: Sequence[str] = ("cpu", "memory"), *, improvement: bool = True) -> None:
        if not isinstance(resources, list | tuple) or not all(isinstance(name, str) for name in resources):
            raise InputError(f"resources must be a list of names, not {resources!r}")
        if not isinstance(improvement, bool):
            raise InputError(f"improvement must be true or false, not {improvement!r}")
        self.kernel = Kernel.balanced(resources, improvement)
