"""Options that several commands have."""

from typing import Annotated

from typer import Option

Plugins = Annotated[
    list[str] | None, Option(metavar="SPEC", help="FILE.py, FILE.py:Class or module:Class. May be repeated.")
]
KubeVersion = Annotated[
    str | None, Option(metavar="VERSION", help="The kube-scheduler to agree with, such as 1.34. Default: 1.36.")
]
