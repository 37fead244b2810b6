"""Comparing and printing the amounts in a configuration, where a resource that a bound omits is unlimited."""

from moorage._core import Resources

_UNITS = sorted(
    [(1024**power, f"{letter}i") for power, letter in enumerate("KMGTPE", 1)]
    + [(1000**power, letter) for power, letter in enumerate("MGTPE", 2)],
    reverse=True,
)


def excess(amounts: Resources, bound: Resources) -> str | None:
    """The first resource that exceeds its bound, as `memory 2Gi > 1Gi`."""
    for name, amount in amounts.items():
        if name in bound and amount > bound[name]:
            return f"{name} {_quantity(name, amount)} > {_quantity(name, bound[name])}"
    return None


def describe(amounts: Resources) -> str:
    return ", ".join(f"{name} {_quantity(name, amount)}" for name, amount in sorted(amounts.items()))


def tighten(outer: Resources, inner: Resources) -> Resources:
    """Combine two bounds into one that satisfies both, given that `inner` does not exceed `outer`."""
    return Resources(dict(outer.items()) | dict(inner.items())) if inner else outer


def unless_zero(amounts: Resources) -> Resources:
    """YuniKorn takes a `max` or `guaranteed` with nothing positive in it as absent."""
    return amounts if any(amounts.values()) else Resources()


def _quantity(name: str, amount: float) -> str:
    if name != "cpu" and amount:
        for size, suffix in _UNITS:
            if amount % size == 0:
                return f"{int(amount) // size}{suffix}"
    return str(amount).removesuffix(".0")
