import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest
from msgspec import structs

from moorage import Plugin, PluginLoadError, Scheduler
from moorage.config import load_config
from moorage.config.model import PluginEntry, ProfileConfig
from moorage.plugins import BestFit
from tests.scheduler.engine.builders import APP, cluster, place, plugin

EXAMPLE = Path(__file__).parents[2] / "examples" / "prefer_ssd.py"
POLICIES = """\
from dataclasses import dataclass

from moorage import Plugin
from moorage.plugins import BestFit


class Base(Plugin):
    def score(self, ask, node):
        return 10 * (node.id == self.node)


@dataclass
class Favourite(Base):
    node: str = "n2"


class Counting(Plugin):
    def score(self, ask, node):
        calls.append(node)
        return len(calls)


class _Private(Plugin):
    def filter(self, ask, node):
        return "never loaded"


calls = []
ready_made = Favourite("n1")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, on the import path, with a module of plugins that is also an installed distribution."""
    (tmp_path / "policies.py").write_text(POLICIES)
    (tmp_path / "policies-1.dist-info").mkdir()
    (tmp_path / "policies-1.dist-info" / "METADATA").write_text("Name: policies\nVersion: 1\n")
    entry_points = "[moorage.plugins]\nfavourite = policies:Favourite\nbroken = policies:Gone\n"
    (tmp_path / "policies-1.dist-info" / "entry_points.txt").write_text(entry_points)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("policies", None)


def scores_of_n2(scheduler, **options):
    scheduler.ask("probe", APP, {"cpu": 1}, **options)
    scores = scheduler.scores("probe")["n2"]
    scheduler.release(APP, "probe")
    return scores


@pytest.mark.parametrize(
    ("source", "scores"),
    [
        ("policies.py:Favourite", {"Favourite": 10}),
        ("~/policies.py:Favourite", {"Favourite": 10}),
        ("policies.py:ready_made", {"Favourite": 0}),
        ("policies.py", {"Favourite": 10, "Counting": 2}),
        (Path("policies.py"), {"Favourite": 10, "Counting": 2}),
        ("policies:Favourite", {"Favourite": 10}),
        ("favourite", {"Favourite": 10}),
        ("least-allocated", {"LeastAllocated": 75}),
        ("moorage.plugins:MostAllocated", {"MostAllocated": 25}),
        (plugin(score=lambda ask, node: 3), {"Policy": 3}),
        (type(plugin(score=lambda ask, node: 3)), {"Policy": 3}),
        (plugin(sign=attrgetter("priority"), score=lambda ask, node: 3), {"Policy": 3}),
        (plugin(name="renamed", score=lambda ask, node: 3), {"renamed": 3}),
    ],
)
def test_the_ways_to_name_a_plugin(folder, source, scores):
    assert scores_of_n2(cluster(source)) == scores


def test_each_load_of_a_file_has_globals_of_its_own(folder):
    assert scores_of_n2(cluster("policies.py:Counting")) == scores_of_n2(cluster("policies.py:Counting"))


def test_profiles_have_their_own_plugins_weights_and_arguments(folder, monkeypatch):
    (folder / "moorage.yaml").write_text(
        """
        profiles:
          - name: usual
            plugins: [most-allocated]
          - name: choosy
            plugins:
              - {use: "policies.py:Favourite", weight: 3}
              - {use: favourite, args: {node: n1}}
        """
    )
    monkeypatch.chdir(folder.parent)
    scheduler = cluster(plugin(score=lambda ask, node: 1), config=folder / "moorage.yaml")
    assert scores_of_n2(scheduler) == {"MostAllocated": 25, "Policy": 1}
    assert scores_of_n2(scheduler, profile="choosy") == {"Favourite": 30, "Favourite#2": 0, "Policy": 1}


def test_a_new_configuration_brings_its_plugins_to_the_asks_that_wait(folder):
    scheduler = cluster(config={"plugins": ["policies.py:_Private"]})
    assert place(scheduler, "a") is None
    scheduler.reconfigure({"plugins": ["favourite"]})
    assert [decision.node for decision in scheduler.schedule()] == ["n2"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.py", "missing.py: no such plugin file"),
        ("x" * 5000 + ".py", "cannot read the file"),
        ("policies.py:Favorite", "did you mean 'Favourite'"),
        ("policies.py:calls", "not a subclass of moorage.Plugin"),
        ("moorage.plugins:Bestfit", "did you mean 'BestFit'"),
        ("no_such_module:Policy", "No module named 'no_such_module'"),
        ("best_fit", "did you mean 'best-fit'"),
        ("FGD", "did you mean 'fgd'"),
        ("favorite", "did you mean 'favourite'"),
        ("zzz", r"FILE\.py\[:Class\], module:Class or one of .*fgd"),
        ("broken", "entry point 'broken' does not load"),
        (object(), "not a subclass of moorage.Plugin"),
        (type("Needy", (Plugin,), {"__init__": lambda self, rack: None}), "cannot create Needy.*'rack'"),
        (plugin(weight=-1), "weight of Policy.*-1"),
        (plugin(weight="2"), "weight of Policy.*'2'"),
        (plugin(weight=float("nan")), "weight of Policy.*nan"),
        (plugin(normalize="min"), "'max', 'reverse' or None"),
        (plugin(filter_domain=lambda ask, domain: None), "needs a domain hook"),
        (plugin(score=50), r"Policy\.score must be an ordinary method"),
        (plugin(score=lambda node: 1), r"Policy\.score must take \(self, ask, node\[, state\]\)"),
        (plugin(score=lambda ask, node: 1, score_batch=lambda ask, nodes: 1), "only one of them"),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str) else "",
)
def test_what_cannot_be_loaded_says_why(folder, source, message):
    with pytest.raises(PluginLoadError, match=message):
        Scheduler(plugins=[source])


HEAD = "from moorage import Plugin\nclass Mine(Plugin):\n"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", None, "empty"),
        ("import moorage\n", None, "defines no subclass"),
        (HEAD + "    def score(self, ask, node)\n", 3, "SyntaxError"),
        ("\nimport not_installed\n", 2, "No module named 'not_installed'"),
        ("raise SystemExit(3)\n", 1, "SystemExit"),
        (HEAD + "    def __init__(self):\n        1 / 0\n", 4, "cannot create Mine: ZeroDivisionError"),
        (HEAD + "    def fliter(self, ask, node): ...\n", 3, "Mine.fliter is not a hook; did you mean 'filter'"),
        (HEAD + "    async def bind(self, ask, node): ...\n", 3, "ordinary method"),
    ],
)
def test_a_mistake_in_a_file_is_reported_with_its_line(folder, text, line, message):
    Path("mine.py").write_text(text)
    with pytest.raises(PluginLoadError, match=message) as caught:
        Scheduler(plugins=["mine.py"])
    assert (Path(caught.value.file).name, caught.value.line) == ("mine.py", line)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(folder, encoding):
    Path("SAVED.PY").write_text(POLICIES + "# café\n", encoding=encoding, newline="\r\n")
    assert scores_of_n2(cluster("SAVED.PY:Favourite")) == {"Favourite": 10}


def test_a_module_is_found_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "local_policies.py").write_text(POLICIES)
    monkeypatch.chdir(tmp_path)
    assert scores_of_n2(cluster("local_policies:Favourite")) == {"Favourite": 10}


def test_a_file_may_import_the_module_beside_it(tmp_path):
    (tmp_path / "rack_weights.py").write_text("BONUS = 42\n")
    (tmp_path / "mine.py").write_text(
        f"from rack_weights import BONUS\n{HEAD}    def score(self, ask, node): return BONUS"
    )
    path = list(sys.path)
    assert scores_of_n2(cluster(tmp_path / "mine.py")) == {"Mine": 42}
    assert sys.path == path


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *[(name, "filter") for name in ("fliter", "filtr", "Filter", "filters", "filter_node")],
        *[(name, "score") for name in ("scroe", "scores", "score_node", "score_nodes")],
        ("preFilter", "pre_filter"),
        ("normalise_score", "normalize_score"),
        ("choose_device", "choose_devices"),
        ("un_reserve", "unreserve"),
        ("prebind", "pre_bind"),
        ("sing", "sign"),
        ("set_up", "setup"),
    ],
)
@pytest.mark.parametrize("base", [Plugin, BestFit])
def test_a_misspelt_hook_fails_at_load(written, meant, base):
    with pytest.raises(PluginLoadError, match=rf"Mine\.{written} is not a hook; did you mean '{meant}'"):
        Scheduler(plugins=[type("Mine", (base,), {written: lambda self, ask, node: None})])


@pytest.mark.parametrize("wrap", [staticmethod, classmethod, lambda function: function])
def test_a_misspelt_hook_is_found_however_it_is_declared(wrap):
    with pytest.raises(PluginLoadError, match="did you mean 'filter'"):
        Scheduler(plugins=[type("Mine", (Plugin,), {"fliter": wrap(lambda self, a, n: None)})])


def test_honest_helpers_are_not_taken_for_hooks():
    class Helpful(Plugin):
        weights = {"cpu": 1}

        def score(self, ask, node):
            return max(self.score_node(each) for each in [node])

        def score_node(self, node):
            return 7

        def _filter(self, ask, node): ...
        def fits(self, ask, node): ...
        def store(self, key, value): ...
        def assign(self, team): ...
        def signal(self, number): ...
        def scores(self): ...
        def reserved(self): ...
        def reset(self): ...

    assert scores_of_n2(cluster(Helpful())) == {"Helpful": 7}


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("least-allocated", {"resources": ["cpu"]}, r"\['cpu'\]"),
        ("most-allocated", {"resources": {"cpu": -1}}, "-1"),
        ("balanced-allocation", {"resources": "cpu"}, "'cpu'"),
        ("balanced-allocation", {"improvement": "no"}, "'no'"),
        ("best-fit", {"resources": {}}, "'resources'"),
    ],
)
def test_a_bad_argument_of_a_built_in_is_named(name, arguments, named):
    with pytest.raises(PluginLoadError, match=named):
        Scheduler({"plugins": [{"use": name, "args": arguments}]})


def test_a_subclass_of_a_built_in_is_not_held_to_its_parents_signature():
    class Pinned(BestFit):
        def score(self, ask, node):
            return super().score(ask, node) * (node.id == ask.tags["node"])

    scheduler = cluster(Pinned(), nodes=3)
    wishes = ["n3", "n3", "n2", "n1", "n2"]
    assert [place(scheduler, str(key), tags={"node": node}) for key, node in enumerate(wishes)] == wishes


def test_the_example_runs_as_a_script_and_loads_as_a_plugin():
    printed = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, check=True).stdout
    assert printed == "trainer n3\nmonitor n2\n"
    assert scores_of_n2(cluster(EXAMPLE)) == {"PreferSsd": 0}


def test_a_constructor_that_lacks_an_argument_is_named_by_file_and_line(tmp_path):
    path = tmp_path / "sized.py"
    path.write_text("from moorage import Plugin\nclass Sized(Plugin):\n    def __init__(self, size): pass\n")
    with pytest.raises(PluginLoadError, match=r"sized\.py, line 3: cannot create Sized"):
        Scheduler(plugins=[path])


@pytest.mark.parametrize(
    ("switches", "scores"),
    [({}, {"n2": [7]}), ({"filters": False}, {"n1": [7], "n2": [7]}), ({"scores": False}, {"n2": []})],
)
def test_a_profile_turns_a_filter_or_score_off_without_changing_the_plugin(switches, scores):
    policy = plugin(filter=lambda ask, node: "no" if node.id == "n1" else None, score=lambda ask, node: 7)
    before, profile = dict(vars(policy)), ProfileConfig(plugins=(PluginEntry(use=policy, **switches),))
    scheduler = cluster(config=structs.replace(load_config(), profiles=(profile,)))
    scheduler.ask("a", APP)
    assert {node: list(row.values()) for node, row in scheduler.scores("a").items()} == scores
    assert vars(policy) == before
