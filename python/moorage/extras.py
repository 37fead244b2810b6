"""Packages that the base install leaves out."""

from importlib.util import find_spec

from moorage.errors import MoorageError


class MissingExtraError(MoorageError, ImportError):
    """A package of one of moorage's extras is not installed."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """If one of `modules` is missing, raise an error with the command that installs it. Nothing is imported."""
    for module in modules:
        if find_spec(module) is None:
            # pip reads the extra from the moorage that is installed, so this needs no index that lists it.
            message = f"{purpose} needs the package {module}: pip install 'moorage[{extra}]'"
            raise MissingExtraError(message, name=module)
