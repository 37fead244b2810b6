import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

OFFLINE = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
)
MARKS = {"js-line", "point"}


class Shown(HTMLParser):
    """What a page holds once its scripts have run."""

    def __init__(self, markup, console):
        super().__init__()
        self.console = console
        self.tags = set()
        self.texts = []
        self.marks = {}
        """For each chart, by its title, how many lines, bars, points and images were drawn."""
        self._chart = None
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        classes = set((attributes.get("class") or "").split())
        self.tags.add(tag)
        if "chart" in classes:
            self._chart = attributes.get("aria-label")
            self.marks[self._chart] = 0
        elif self._chart and (classes & MARKS or tag == "image"):
            self.marks[self._chart] += 1

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.texts.append(data)


@pytest.fixture
def browse(tmp_path):
    """Open a file in headless Chromium, which can resolve no host."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH; install it")

    def browse(path, width=1280):
        options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}", *OFFLINE]
        options += ["--enable-logging=stderr", "--virtual-time-budget=10000", f"--window-size={width},900"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.append("--no-sandbox")  # it does not start as root otherwise
        done = subprocess.run(
            [chromium, *options, "--dump-dom", path.as_uri()],
            capture_output=True,
            encoding="utf-8",
            check=True,
            timeout=180,
        )
        return Shown(done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line])

    return browse
