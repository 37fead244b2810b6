"""Dispatch to a subcommand, and turn moorage's errors into a message and an exit status."""

from __future__ import annotations

import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from moorage import ConfigWarning, MoorageError, __version__

COMMANDS = ("simulate", "compare", "replay", "explain", "validate", "check", "kube")
BAD_INPUT = 2


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"moorage {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """A cluster scheduler with policies in Python."""


def _show_warning(message: Warning | str, *_place: object, **_stream: object) -> None:
    print(f"moorage: warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit."""
    arguments = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    # Importing only the command that runs keeps start-up short.
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        app.command(name)(getattr(import_module(f"moorage.cli.{name}"), name))
    with warnings.catch_warnings():
        warnings.simplefilter("default", ConfigWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="moorage")
        except MoorageError as error:
            print(f"moorage: {error}", file=sys.stderr)
            sys.exit(BAD_INPUT)
