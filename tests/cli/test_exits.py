"""A hook's sys.exit(0) must not look like a run that succeeded."""

from pathlib import Path

import pytest

from tests.cli.in_process import moorage

EXAMPLES = Path(__file__).parents[2] / "examples"
HOOKS = {
    "method": "def filter(self, ask, node): sys.exit(0)",
    "static": "@staticmethod\n    def filter(ask, node): sys.exit(0)",
    "lambda": "filter = lambda _, ask, node: sys.exit()",
}


@pytest.mark.parametrize("form", HOOKS)
@pytest.mark.parametrize(
    "command",
    [
        ["simulate", "--fill", "1"],
        ["compare", "--fill", "1", "--seeds", "1", "--workers", "1"],
        ["explain", "-f", EXAMPLES / "cluster.yaml", "--pod", "shop/web"],
        ["replay", EXAMPLES / "scenario.yaml"],
    ],
    ids=lambda command: command[0],
)
def test_the_command_fails_and_names_the_hook(command, form, tmp_path):
    source = f"import sys\nfrom moorage import Plugin\nclass Quits(Plugin):\n    {HOOKS[form]}\n"
    (path := tmp_path / "policy.py").write_text(source)
    done = moorage(*command, "--plugin", path)
    assert done.returncode in (1, 2)
    assert "Quits.filter called sys.exit" in " ".join(done.stderr.split())
