import json
import re
from pathlib import Path

import pytest
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from moorage import InputError, Plugin, Resources, sim
from moorage.compare import Variant, compare
from moorage.report import render, write_report
from tests.cli.in_process import moorage

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = (EXAMPLES / "nodes.csv", EXAMPLES / "workload.csv")
QUEUES = EXAMPLES / "workload-queues.yaml"
SMALL = (sim.generate_nodes()[::8], sim.generate_workload(jobs=60))


class Broken(Plugin):
    def score(self, ask, node):
        raise RuntimeError("<no>")


def own_part(result):
    return render(result).replace(get_plotlyjs(), "")


def command(*arguments):
    return moorage("simulate", *arguments)


RESULTS = {
    "timed": lambda: sim.simulate(*FILES, config=QUEUES),
    "filled": lambda: sim.simulate(fill=130),
    "all rejected": lambda: sim.simulate(*FILES),
    "no times or GPUs": lambda: sim.simulate("1 x cpu=1", [sim.Job("a", Resources())]),
    "no resources": lambda: sim.simulate([sim.Machine("\a", Resources())], [sim.Job("a", Resources(), duration=5)]),
    "configurations": lambda: compare(*FILES, configs=[QUEUES, {}], compress=[1, 2]),
    "policies": lambda: compare(*SMALL, policies=["best-fit", "fgd"], fill=130, seeds=2),
    "one variant": lambda: compare(*FILES, configs=[QUEUES]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_figure_is_one_that_plotly_accepts(name):
    page = own_part(RESULTS[name]())
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    assert len(figures) == page.count('class="chart"') > 0
    for figure in figures:
        assert Figure(figure).data
    assert "http" not in page.replace("http-equiv", "")


def test_the_page_leads_with_the_finding_and_states_its_inputs():
    jobs = [sim.Job(name, Resources({"cpu": cpu}), duration=600) for name, cpu in (("a", 3), ("b", 3), ("c", 9))]
    page = own_part(sim.simulate("1 x cpu=4", [*jobs, sim.Job("d", Resources(), unusable="a step")], seed=17))
    finding = (
        "75.0% of the CPU was allocated on average, 33% of jobs waited, for up to 10.0 min, and 1 job never started."
    )
    assert f"<h1>{finding}</h1>" in page
    assert all(fact in page for fact in ("1 x cpu=4", "seed 17", "1 row: a step"))


def test_a_comparison_shows_who_loses_and_what_failed():
    variants = [
        Variant("today", config=QUEUES),
        Variant("open", config={}),
        Variant("<b>", config=QUEUES, plugins=[Broken]),
    ]
    page = own_part(compare(*FILES, variants=variants, seeds=1))
    assert all(text in page for text in ("Who gains and who loses under open, by queue", "1 of 3 runs failed"))
    assert "RuntimeError: &lt;no&gt;" in page
    assert "&lt;b&gt;" in page


def test_the_page_does_not_grow_with_the_run():
    def size(nodes):
        jobs = [sim.Job(f"j{number}", Resources({"cpu": 1}), duration=100) for number in range(nodes + 10)]
        return len(own_part(sim.simulate(f"{nodes} x cpu=1", jobs)))

    assert size(1200) < 1.2 * size(400)


def test_what_is_no_result_leaves_the_old_file(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(InputError, match="not of a dict"):
        write_report({}, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_the_command_writes_the_same_page_as_python(tmp_path):
    done = command("--fill", 110, "--report", tmp_path / "report.html", "--json")
    assert json.loads(done.stdout)["fill"] == 110
    assert (tmp_path / "report.html").read_bytes() == render(sim.simulate(fill=110.0)).encode()


def test_the_command_refuses_a_bad_path_before_it_runs(tmp_path):
    (jobs := tmp_path / "jobs.csv").write_text("name,cpu\na,1\n")
    for path, message in ((jobs, "overwrite"), (tmp_path / "no" / "report.html", "cannot write")):
        done = command("--nodes", "1 x cpu=1", "--workload", jobs, "--report", path, "--decisions", tmp_path / "log")
        assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [jobs])
        assert message in done.stderr
