import json
import subprocess
import sys

import pytest
import yaml

from moorage import kube
from moorage.cli.main import main
from moorage.kube.cluster.dumps import read_objects
from tests.kube.build import cluster_of, decide, node, pod
from tests.kube.build_claims import bound_pair, claiming, device_claim, device_class, devices, mounting

OBJECTS = [
    node("n1", gpus=2),
    node("n2", 2),
    node("n3", unschedulable=True),
    pod("old", "2500m", on="n1"),
    pod("fits", gpus=1),
    pod("big-0", 3),
    pod("big-1", 3),
    pod("gated", schedulingGates=[{"name": "quota"}]),
]
URGENT = pod("urgent", 3, priority=10)
NO_ROOM = "0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu."


@pytest.fixture
def run(capsys, tmp_path):
    def run(command, *words, objects=OBJECTS, text=None):
        path = tmp_path / "objects.yaml"
        path.write_text(yaml.safe_dump_all(objects) if text is None else text)
        with pytest.raises(SystemExit) as stop:
            main([command, "-f", str(path), *words])
        out, err = capsys.readouterr()
        return stop.value.code, out, err

    return run


def test_a_pod_that_fits_gets_a_table_of_scores(run):
    status, out, _ = run("explain", "--pod", "default/fits")
    assert status == 0
    assert out.splitlines()[0] == "default/fits would go to n1"
    assert ["n1", "423", "300", "54", "69", "0"] in [line.split() for line in out.splitlines()]
    assert "Insufficient nvidia.com/gpu: n2" in out


def test_a_pod_that_waits_gets_reasons_shortfalls_and_victims(run):
    _, out, _ = run("explain", "--pod", "urgent", objects=[*OBJECTS, URGENT])
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert lines[:2] == ["default/urgent waits", NO_ROOM]
    assert lines[lines.index("Nearest to having room") + 1 :] == [
        "n2 short of cpu 1",
        "n1 short of cpu 1.5",
        "",
        "Preemption would make room on n1 by evicting",
        "default/old",
    ]


def test_without_a_pod_all_are_summed_up_by_cause(run):
    _, out, _ = run("explain", "--json", objects=[*OBJECTS, URGENT])
    assert [tuple(cause.values()) for cause in json.loads(out)["causes"]] == [
        (NO_ROOM, ["default/big-0", "default/big-1"], False),
        (NO_ROOM, ["default/urgent"], True),
        ("it can be placed now", ["default/fits"], False),
        ("waiting for scheduling gates: [quota]", ["default/gated"], False),
    ]
    assert "2 pods: default/big-0, default/big-1" in run("explain")[1]


def test_explaining_changes_nothing():
    asked, untouched = (cluster_of(*OBJECTS, URGENT) for _ in range(2))
    assert kube.explain(asked, "urgent") == kube.explain(asked, "urgent")
    kube.explain_pending(asked)
    assert decide(asked) == decide(untouched) != {}


def test_names_stay_text(run):
    _, out, _ = run("explain", "--pod", "a", objects=[node("[red]n"), pod("a")])
    assert out.splitlines()[0] == "default/a would go to [red]n"
    _, out, _ = run("explain", "--pod", "a", objects=[node("n"), pod("a", schedulingGates=[{"name": "\x1b[2J"}])])
    assert out.splitlines()[1] == r"waiting for scheduling gates: [\x1b[2J]"


def test_what_a_plugin_prints_stays_out_of_the_json(run, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import moorage\nclass Noisy(moorage.Plugin):\n def filter(self, ask, node): print(1)"
    )
    for words in (["explain", "--pod", "fits"], ["simulate"]):
        _, out, err = run(*words, "--json", "--plugin", str(tmp_path / "noisy.py"))
        assert (json.loads(out)["version"], err[:2]) == (1, "1\n")


def test_what_may_differ_from_the_real_cluster_is_noted():
    other = pod("a", schedulerName="volcano")
    found = kube.explain([other], "a")
    assert found.message == "no nodes available to schedule pods"
    assert [note.split()[:4] for note in found.notes] == [
        ["There", "are", "no", "nodes"],
        ["Pods", "that", "name", "the"],
    ]


@pytest.mark.parametrize(
    ("spec", "rest", "advice"),
    [
        ({"volumes": mounting("data")}, bound_pair("data"), "pv,pvc,sc"),
        ({"resourceClaims": claiming("c")}, [device_class(), devices("n", 1), device_claim("c")], "resourceslices"),
    ],
)
def test_a_dump_of_only_nodes_and_pods_is_noted_for_a_pod_with_claims(spec, rest, advice):
    objects = [node("n"), pod("a", **spec)]
    for partial in (objects, [*objects, rest[-1]]):
        [note] = kube.explain(partial, "a").notes
        assert advice in note
    whole = kube.explain([*objects, *rest], "a")
    assert (whole.node, whole.notes) == ("n", [])


def test_simulate_places_evicts_and_reports_the_rest(run, tmp_path):
    decisions = tmp_path / "decisions.jsonl"
    _, out, _ = run("simulate", "--json", "--decisions", str(decisions), objects=[*OBJECTS, URGENT])
    result = json.loads(out)
    assert result["placements"] == {"default/urgent": "n1", "default/fits": "n1"}
    assert (result["submitted"], result["placed"], result["unplaced"]) == (5, 2, 3)
    assert (result["evicted"], result["gpu_allocation_percent"]) == (["default/old"], 50)
    assert sorted(json.loads(line)["kind"] for line in decisions.read_text().splitlines()) == [
        "allocation",
        "allocation",
        "release",
    ]
    assert run("simulate", "--policy", "fgd")[1].startswith("Placed 1 of 4 pending pods on 3 nodes\n")


def test_simulate_lets_a_victim_that_was_already_terminating_leave(run):
    leaving = pod("old", 4, on="n1", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    _, out, _ = run("simulate", "--json", objects=[node("n1"), leaving, URGENT])
    assert json.loads(out)["placements"] == {"default/urgent": "n1"}


def test_every_form_of_input_gives_the_same_objects(tmp_path):
    expected = read_objects(OBJECTS)
    bare = [{key: each[key] for key in each if key not in ("kind", "apiVersion")} for each in OBJECTS]
    typed = [{"kind": "NodeList", "apiVersion": "v1", "items": bare[:3]}, {"kind": "PodList", "items": bare[3:]}]
    forms = {
        "list.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}).encode(),
        "array.json": json.dumps(OBJECTS).encode(),
        "typed.json": "\n".join(map(json.dumps, typed)).encode(),
        "powershell.yaml": yaml.safe_dump_all(OBJECTS).replace("\n", "\r\n").encode("utf-16"),
        "folder/a.json": json.dumps(OBJECTS[:3]).encode(),
        "folder/deeper/b.YML": yaml.safe_dump_all(OBJECTS[3:]).encode(),
        "folder/README.md": b"not objects",
        "folder/.github/ci.yaml": b"on: push",
    }
    for name, content in forms.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert len(expected) == len(OBJECTS)
    assert [read_objects(path) for path in tmp_path.iterdir()] == [expected] * 5


@pytest.mark.parametrize(
    ("text", "status", "shown"), [(json.dumps(OBJECTS), 0, "4 pending"), ("", 2, "standard input")]
)
def test_standard_input(text, status, shown):
    command = [sys.executable, "-m", "moorage", "explain", "-f", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == status
    assert shown in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain", "--pod", "default/fist"], "unknown pod 'default/fist'; did you mean 'default/fits'?"),
        (["explain", "--pod", "other/fits"], "unknown pod 'other/fits'; did you mean 'default/fits'?"),
        (["explain", "--pod", "old"], "pod 'default/old' is not pending: it is bound to node 'n1'"),
        (["explain", "--kube-version", "latest"], "'latest' is not a version of Kubernetes, such as 1.34"),
        (["simulate", "--fill", "100"], "leave out --nodes, --workload and --fill"),
        (["simulate", "--policy", "fdg"], "unknown policy 'fdg'"),
    ],
)
def test_bad_usage(run, words, message):
    status, out, err = run(*words)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([pod("a", "-1")], "line 12: Pod default/a: spec.containers[0].resources.requests: cpu is negative"),
        ([pod("a", labels={"gen": 7})], "line 4: Pod default/a: metadata.labels: gen must be text, so put 7 in quotes"),
        ([pod("a", priority="high")], "Pod default/a: spec.priority: Expected `int | null`, got `str`"),
        ([pod("a", tolerations=[{"operator": "Near"}])], "spec.tolerations[0].operator: Invalid enum value 'Near'"),
        ([pod("a", containers=[])], "Pod default/a: spec.containers: Expected `array` of length >= 1"),
        ([pod("a", "9e15", overhead={"cpu": "9e15"})], "Pod default/a: "),
        ([node("n1", taints=[{"key": "a"}])], "Node n1: spec.taints[0]: Object missing required field `effect`"),
        ([{"kind": "Node", "metadata": []}], "Node without a name: metadata: Expected `object`"),
        ([pod("a") | {"kind": "pod"}], "line 2: the kind 'pod' is spelt 'Pod'"),
        ([node("n\x1b")], r"Node 'n\x1b': metadata: the name and the namespace must be printable"),
        ([pod("a", overhead={"moorage/gpu": 1})], "spec.overhead: the name moorage/gpu is moorage's own"),
        ([{"replicas": 3}], "line 1: not a Kubernetes object: it has no kind"),
        (["NAME READY STATUS"], "run kubectl get with -o json or -o yaml"),
    ],
)
def test_a_malformed_object_is_named_with_its_field(run, objects, message):
    status, out, err = run("explain", objects=objects)
    assert (status, out) == (2, "")
    assert "objects.yaml, line " in err
    assert message in err
