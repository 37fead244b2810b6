"""Packages that the base install leaves out."""

from __future__ import annotations

from importlib import import_module

from moorage.errors import MoorageError


class MissingExtraError(MoorageError, ImportError):
    """A package of one of moorage's extras is not installed."""


def require(extra: str, purpose: str, *modules: str) -> None:
    """Import `modules`, or name the command that installs them."""
    for module in modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            # pip reads the extra from the moorage that is installed, so this needs no index that lists it.
            message = f"{purpose} needs the package {error.name}: pip install 'moorage[{extra}]'"
            raise MissingExtraError(message, name=error.name) from None
