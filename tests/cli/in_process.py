"""Run the command line in this process, which saves starting an interpreter."""

from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess

import pytest

from moorage.cli.main import main


def moorage(*arguments):
    """The exit status and the output, as `subprocess.run` returns them."""
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as errors, pytest.raises(SystemExit) as ended:
        main([*map(str, arguments)])
    return CompletedProcess(arguments, ended.value.code, out.getvalue(), errors.getvalue())
