"""moorage's pytest plugin. It lives outside the package, which it imports only for a test that uses a fixture."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from moorage import Ask, Context, Node
    from moorage.testing.golden import Golden

_GOLDEN: pytest.StashKey[Golden] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    help_text = "Rewrite moorage's golden traces. Every test that has one then fails, so that this verifies nothing."
    parser.getgroup("moorage").addoption("--moorage-update-golden", action="store_true", help=help_text)


@pytest.fixture
def golden_trace(request: pytest.FixtureRequest) -> Golden:
    """Records decisions, and compares them with `golden/<test file>/<test>.json` once the test has passed."""
    from moorage.testing.golden import Golden

    # The id of a parametrised test may contain any character. Escaping keeps the file names distinct.
    name = request.node.nodeid.partition("::")[2].replace("::", ".")
    name = re.sub(r"[^\w.\[\]-]", lambda found: f"%{ord(found[0]):02X}", name)
    request.node.stash[_GOLDEN] = recorder = Golden(request.path.parent / "golden" / request.path.stem / f"{name}.json")
    return recorder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    if (recorder := item.stash.get(_GOLDEN, None)) and (
        failure := recorder.verdict(update=item.config.getoption("--moorage-update-golden"))
    ):
        pytest.fail(failure, pytrace=False)
    return result


@pytest.fixture
def make_ask() -> Callable[..., Ask]:
    """`moorage.testing.make_ask`."""
    from moorage.testing import make_ask

    return make_ask


@pytest.fixture
def make_node() -> Callable[..., Node]:
    """`moorage.testing.make_node`."""
    from moorage.testing import make_node

    return make_node


@pytest.fixture
def make_context() -> Callable[..., Context]:
    """`moorage.testing.make_context`."""
    from moorage.testing import make_context

    return make_context
