from pathlib import Path

import pytest
from plotly.offline import get_plotlyjs

from moorage import Gpu, Resources, sim
from moorage.compare import compare
from moorage.report import render, write_report

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "</script><img src=x><a href='y'>&amp;"


@pytest.fixture(scope="module")
def timed():
    return sim.simulate(EXAMPLES / "nodes.csv", EXAMPLES / "workload.csv", config=EXAMPLES / "workload-queues.yaml")


@pytest.fixture(scope="module")
def comparison():
    nodes, jobs = sim.generate_nodes()[::8], sim.generate_workload(jobs=60)
    return compare(nodes, jobs, policies=["best-fit", "fgd"], fill=[100, 130], seeds=2)


@pytest.fixture(scope="module")
def pages(browse_together, timed, comparison):
    nodes = [sim.Machine(MARKUP, Resources({"cpu": 1, MARKUP: 1}), 1, MARKUP)]
    jobs = [sim.Job(MARKUP + key, Resources({MARKUP: size}), Gpu(1), duration=9) for key, size in (("a", 1), ("b", 2))]
    return browse_together(
        {
            "comparison": render(comparison),
            "names": render(sim.simulate(nodes, jobs)),
            "broken": render(timed).replace(get_plotlyjs(), ""),
        }
    )


def drawn(page):
    assert page.console == []
    assert page.marks
    assert all(page.marks.values()), page.marks
    return page


def test_a_timed_run_draws_every_chart(browse, timed, tmp_path):
    write_report(timed, tmp_path / "report.html")
    page = drawn(browse(tmp_path / "report.html"))
    assert list(page.marks) == [
        *("Allocation", "Fragmentation", "Jobs waiting", "Waiting times", "Evictions"),
        *("Queues: GPU", "Queues: CPU", "Queues: memory", "Nodes and their GPUs"),
    ]
    assert "Queue root.research is at its maximum of GPU" in page.texts


def test_a_comparison_draws_on_a_narrow_screen(pages, comparison):
    page = drawn(pages["comparison"])
    assert {"GPU allocation against load", "Nodes and their GPUs, fgd"} <= page.marks.keys()
    assert comparison.finding in page.texts


def test_names_stay_text_in_tables_and_in_charts(pages):
    page = drawn(pages["names"])
    assert page.texts.count(MARKUP) >= 2  # in a legend and on the map
    assert MARKUP + "b" in page.texts
    assert not page.tags & {"img", "a"}


def test_a_notebook_frame_grows_to_hold_the_page(browse, timed, tmp_path):
    probe = "<script>onload = () => setTimeout(() => console.log(frames[0].document.querySelectorAll('.main-svg')"
    probe += ".length > 0, frames[0].frameElement.offsetHeight > 1000), 1000)</script>"
    (tmp_path / "notebook.html").write_text(timed._repr_html_() + probe, "utf-8")
    [line] = browse(tmp_path / "notebook.html").console
    assert '"true true"' in line


def test_the_check_notices_a_page_that_fails(pages):
    assert "Plotly is not defined" in pages["broken"].console[0]
    assert not any(pages["broken"].marks.values())
