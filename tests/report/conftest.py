import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest

OFFLINE = (
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
)
MARKS = {"js-line", "point"}
SEND_DOM = """<script>addEventListener("load", () => setTimeout(() => {
  document.querySelectorAll("script").forEach((script) => script.remove());
  parent.postMessage([window.name, document.documentElement.outerHTML], "*");
}, 2000))</script>"""
COLLECT_DOMS = """<script>onmessage = ({data: [id, dom]}) => document.body.append(
  Object.assign(document.createElement("pre"), {id, textContent: encodeURIComponent(dom)}))</script>"""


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


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """Open a file or a loopback URL in Chromium, which can resolve no host. Returns its DOM and the console's lines."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH; install it")
    options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    options += [*OFFLINE, "--enable-logging=stderr", "--virtual-time-budget=10000", "--window-size=1280,900"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--no-sandbox")  # it does not start as root otherwise

    def chromium(path):
        line = [program, *options, "--dump-dom", path if isinstance(path, str) else path.as_uri()]
        done = subprocess.run(line, capture_output=True, encoding="utf-8", check=True, timeout=180)
        return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]

    return chromium


@pytest.fixture(scope="session")
def browse(chromium):
    return lambda path: Shown(*chromium(path))


@pytest.fixture(scope="session")
def browse_together(chromium, tmp_path_factory):
    """Show several pages, each in a frame 500 pixels wide, with one start of the browser."""

    def browse_together(pages):
        folder = tmp_path_factory.mktemp("pages")
        for name, page in pages.items():
            (folder / f"{name}.html").write_text(page + SEND_DOM, "utf-8")
        frames = "".join(
            f'<iframe name="{name}" src="{name}.html" width="500" height="900"></iframe>' for name in pages
        )
        (folder / "index.html").write_text(COLLECT_DOMS + frames, "utf-8")
        markup, console = chromium(folder / "index.html")
        doms = {name: unquote(dom) for name, dom in re.findall(r'<pre id="(\w+)">(.*?)</pre>', markup)}
        others = {name: [f"/{other}.html" for other in pages if other != name] for name in pages}
        # A line that names no page counts against every page.
        return {
            name: Shown(doms[name], [line for line in console if not any(each in line for each in others[name])])
            for name in pages
        }

    return browse_together
