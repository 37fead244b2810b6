from pathlib import Path

from moorage import Gpu, Resources, sim
from moorage.compare import compare
from moorage.report import render, write_report

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = (EXAMPLES / "nodes.csv", EXAMPLES / "workload.csv")
QUEUES = EXAMPLES / "workload-queues.yaml"


def shown(browse, tmp_path, result, **options):
    write_report(result, tmp_path / "report.html")
    page = browse(tmp_path / "report.html", **options)
    assert page.console == []
    assert all(page.marks.values()), page.marks
    return page


def test_a_timed_run_draws_every_chart(browse, tmp_path):
    page = shown(browse, tmp_path, sim.simulate(*FILES, config=QUEUES))
    assert list(page.marks) == [
        *("Allocation", "Fragmentation", "Jobs waiting", "Waiting times", "Evictions"),
        *("Queues: GPU", "Queues: CPU", "Queues: memory", "Nodes and their GPUs"),
    ]
    assert "Queue root.research is at its maximum of GPU" in page.texts


def test_a_comparison_draws_on_a_narrow_screen(browse, tmp_path):
    comparison = compare(policies=["best-fit", "fgd"], fill=[100, 130], seeds=2)
    page = shown(browse, tmp_path, comparison, width=500)
    assert {"GPU allocation against load", "Nodes and their GPUs, fgd"} <= page.marks.keys()
    assert comparison.finding in page.texts


def test_names_stay_text_in_tables_and_in_charts(browse, tmp_path):
    name = "</script><img src=x><a href='y'>&amp;"
    nodes = [sim.Machine(name, Resources({"cpu": 1, name: 1}), 1, name)]
    jobs = [sim.Job(name + key, Resources({name: size}), Gpu(1), duration=9) for key, size in (("a", 1), ("b", 2))]
    page = shown(browse, tmp_path, sim.simulate(nodes, jobs))
    assert page.texts.count(name) >= 2  # in a legend and on the map
    assert name + "b" in page.texts
    assert not page.tags & {"img", "a"}


def test_a_notebook_frame_grows_to_hold_the_page(browse, tmp_path):
    report = "<script>onload = () => setTimeout(() => console.log(frames[0].document.querySelectorAll('.main-svg')"
    report += ".length > 0, frames[0].frameElement.offsetHeight > 1000), 1000)</script>"
    (tmp_path / "notebook.html").write_text(sim.simulate(*FILES, config=QUEUES)._repr_html_() + report, "utf-8")
    [line] = browse(tmp_path / "notebook.html").console
    assert '"true true"' in line


def test_the_check_notices_a_page_that_fails(browse, tmp_path):
    broken = render(sim.simulate(*FILES, config=QUEUES)).replace("Plotly.newPlot(chart", "Missing.newPlot(chart")
    (tmp_path / "broken.html").write_text(broken, "utf-8")
    page = browse(tmp_path / "broken.html")
    assert "Missing is not defined" in page.console[0]
    assert not any(page.marks.values())
