"""docs/plugins.md and docs/api.md: their examples print what they show, and their tables leave nothing out."""

import inspect
import re
from pathlib import Path

import pytest

import moorage
from moorage.plugins.hooks import HOOKS
from moorage.plugins.loading import BUILT_IN
from moorage.scheduler import AskOptions

PAGES = {name: (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text("utf-8") for name in ("plugins", "api")}
EXAMPLES = {
    f"{name}-{number}": example
    for name, text in PAGES.items()
    for number, example in enumerate(re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.DOTALL))
}


@pytest.mark.parametrize(("code", "printed"), EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_prints_what_the_page_shows(code, printed, capsys):
    exec(code, {"__name__": "__main__"})
    assert capsys.readouterr().out == printed


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("plugins", HOOKS),
        ("plugins", BUILT_IN),
        ("plugins", public(moorage.Plugin) + public(moorage.Context)),
        ("api", public(moorage.Scheduler) + list(inspect.signature(moorage.Scheduler).parameters)),
        ("api", AskOptions.__annotations__),
        (
            "api",
            [name for view in ("Node", "Device", "Ask", "App", "Queue") for name in public(getattr(moorage, view))],
        ),
        ("api", [name for name in moorage.__all__ if name.endswith("Error")]),
    ],
)
def test_the_page_names_all_there_is(page, names):
    assert [name for name in names if not re.search(rf"`{name}[`(]", PAGES[page])] == []
