"""Bad input and recordings, which need no server."""

import asyncio
import json
import logging
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from moorage.cli.main import main
from moorage.kube.api.kinds import Pod
from moorage.kube.api.objects import decode
from moorage.kube.cluster.dumps import read_objects
from moorage.kube.live import status as status_module
from moorage.kube.live.api import path_of
from moorage.kube.live.informer import ApiResource, read_object
from moorage.kube.live.logs import LibraryHandler
from moorage.kube.live.loop import ChangeGate
from moorage.kube.live.recorder import Recorder
from moorage.kube.live.status import StatusUpdater
from moorage.kube.recording.session import ClusterOptions, ClusterSession
from tests.kube.batch.batch import group, member
from tests.kube.build import node, pod

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "cluster.yaml"
OPTIONS = ClusterOptions(None, (), "default-scheduler")


@pytest.fixture
def run(capsys, monkeypatch):
    """The exit status, standard output and standard error."""
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def recording(tmp_path):
    recorder = Recorder(path := tmp_path / "day.jsonl")
    recorder.begin(OPTIONS, None)
    ClusterSession(OPTIONS, read_objects(EXAMPLE), 2e9, pytest.fail, recorder.write).loaded().schedule(2e9 + 1)
    recorder.close()
    return path


def kubeconfig(cluster):
    contexts = [{"name": "it", "context": {"cluster": "it"}}]
    return json.dumps({"current-context": "it", "contexts": contexts, "clusters": [{"name": "it", "cluster": cluster}]})


def test_a_missing_extra_names_its_install_command(run, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    for command in ("kube", "explain"):
        status, _, message = run(command, "--kubeconfig", tmp_path / "kubeconfig")
        assert status == 2
        assert "pip install 'moorage[kube]'" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("token: [hunter2", "not valid YAML or JSON"),
        ("- hunter2", "not a kubeconfig"),
        ("users: []", "current-context"),
        (kubeconfig({}), "lacks its cluster"),
        (kubeconfig({"server": "ftp://127.0.0.1"}), "must be an https:// address"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(run, tmp_path, text, cause):
    (path := tmp_path / "kubeconfig").write_text(text)
    status, _, message = run("explain", "--kubeconfig", path)
    assert status == 2
    assert str(path) in message
    assert cause in message
    assert "hunter2" not in message


def test_names_stay_text_in_urls():
    assert path_of("v1", "pods", "a/b", "c?d#%", "binding") == "/api/v1/namespaces/a%2Fb/pods/c%3Fd%23%25/binding"


def test_a_running_pod_that_cannot_be_read_still_takes_its_room():
    source, odd = ApiResource(Pod, "v1", "pods"), {"preemptionPolicy": "Sometimes"}
    found, problem = read_object(source, pod("running", cpu=3, on="n1", **odd))
    assert (found.spec.node_name, found.demand.resources["cpu"]) == ("n1", 3)
    assert "spec.preemptionPolicy" in problem
    assert read_object(source, pod("pending", **odd))[0] is None


class Patches(nullcontext):
    """A writer that queues the conditions that it is given."""

    def __init__(self):
        super().__init__()
        self.conditions = asyncio.Queue()

    async def patch_status(self, pod, status, version):
        self.conditions.put_nowait(status["conditions"][0])

    def event(self, pod, reason, message):
        pass


@pytest.mark.parametrize(
    ("roles", "reason", "words"),
    [(["worker"], "Waiting", "1 datanodes"), (["worker", "datanodes"], "Unschedulable", "could not take 2 members")],
)
def test_a_gang_is_unschedulable_only_if_it_lacks_nodes_whatever_its_roles_are_called(roles, reason, words):
    pods = [member(role, "g", role) for role in roles]
    objects = [node("n1", cpu=1), group("g", minMember=2, minTaskMember={"worker": 1, "datanodes": 1}), *pods]
    session = ClusterSession(ClusterOptions(None, (), "volcano"), list(map(decode, objects)), 0, pytest.fail, None)
    assert session.loaded().schedule(1) == ([], False)
    updater = StatusUpdater(writer := Patches(), cluster_quota=False)
    updater.observe("default/worker", {"metadata": {"uid": "1", "resourceVersion": "1"}})

    async def first_condition():
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(updater.run(session))
            condition = await writer.conditions.get()
            running.cancel()
        return condition

    condition = asyncio.run(first_condition())
    assert condition["reason"] == reason
    assert words in condition["message"]


def test_stuck_pods_are_explained_again_for_a_new_node_and_not_for_other_pods(monkeypatch):
    for name, value in {"PASS_SECONDS": 0.001, "REVISIT_SECONDS": 0.001, "REPEAT_TIME_SHARE": 1}.items():
        monkeypatch.setattr(status_module, name, value)
    steps = []
    objects = list(map(decode, [node("n1", cpu=1), pod("a", cpu=2), pod("b", cpu=2)]))
    session = ClusterSession(OPTIONS, objects, 0, pytest.fail, lambda step, _: steps.append(step)).loaded()
    session.schedule(1)
    updater = StatusUpdater(writer := Patches(), cluster_quota=False)
    for name in "ab":
        updater.observe(f"default/{name}", {"metadata": {"uid": "1", "resourceVersion": "1"}})

    async def messages():
        return {(await writer.conditions.get())["message"] for _ in "ab"}

    async def churn():
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(updater.run(session))
            assert await messages() == {"0/1 nodes are available: 1 Insufficient cpu."}
            for number in range(10):
                session.apply(other := decode(pod(f"other-{number}", cpu=1)))
                assert session.schedule(2)[0]
                await asyncio.sleep(0.01)
                session.delete(other)
            assert steps.count("diagnose") == 1
            session.apply(decode(node("n2", cpu=1)))
            assert await messages() == {"0/2 nodes are available: 2 Insufficient cpu."}
            running.cancel()

    asyncio.run(churn())
    assert steps.count("diagnose") == 2


def test_a_librarys_traceback_is_one_line_of_the_log(capsys):
    error = RuntimeError("closed")
    LibraryHandler().handle(logging.makeLogRecord({"msg": "Fatal\nerror", "exc_info": (RuntimeError, error, None)}))
    [line] = capsys.readouterr().err.splitlines()
    assert json.loads(line)["error"] == "Fatal\nerror\nRuntimeError: closed"


@pytest.mark.parametrize(("has_decided", "expected"), [(True, list(range(16))), (False, [0, 1, 3, 7, 15])])
def test_changes_are_spaced_out_only_while_slices_decide_nothing(has_decided, expected):
    gate, opened = ChangeGate(), []
    for number in range(16):
        if gate.is_open:
            gate.count_changes()
            opened.append(number)
        gate.count_slice(has_decided=has_decided)
    assert opened == expected


@pytest.mark.parametrize("family", ["dra", "volumes", "mixed", "preemption", "fit-requests"])
def test_a_recording_holds_the_objects_as_they_were(family, tmp_path):
    cases = (ROOT / "tests" / "conformance" / "kube" / f"{family}.jsonl").read_text().splitlines()
    objects = read_objects(json.loads(case)["objects"] for case in cases)
    recorder = Recorder(path := tmp_path / "day.jsonl")
    for each in objects:
        recorder.write("apply", each)
    recorder.close()
    assert [decode(json.loads(line)["apply"]) for line in path.read_text().splitlines()] == objects


@pytest.mark.parametrize("ending", ["\n", "", '\n{"apply":{"kin'])
def test_a_recording_is_told_line_by_line(run, recording, ending):
    recording.write_text(recording.read_text().rstrip() + ending)
    status, told, warning = run("replay", recording)
    assert status == 0
    assert ("the last line of a run is cut short" in warning) == ending.endswith("kin")
    assert "bind   shop/web to cpu-2\n" in told
    assert "evict  batch/reindex from cpu-1: preempted for shop/db\n" in told


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":3', '"version":4', "line 1: this moorage reads versions 1 to 3, not 4"),
        ('{"listed"', '{"lost"', "line 2: not a line of a recording"),
        ('"config":null', '"config":"plugins: [policy.py]"', "policy.py"),
    ],
)
def test_a_bad_recording_is_named(run, recording, old, new, cause):
    recording.write_text(recording.read_text().replace(old, new, 1))
    status, _, message = run("replay", recording)
    assert status == 2
    assert cause in message


@pytest.mark.parametrize("following", ["", '{"schedule":9}\n'], ids=["last", "in the middle"])
def test_a_line_that_is_nested_too_deeply_is_named(run, recording, following):
    lines = recording.read_text().splitlines(keepends=True)
    recording.write_text("".join(lines) + '{"apply":' + '{"a":' * 200_000 + "1" + "}" * 200_001 + "\n" + following)
    status, _, message = run("replay", recording)
    assert status == 2
    assert f"line {len(lines) + 1}: not a line of a recording" in message


def test_no_other_file_is_recorded_into(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a recording"):
        Recorder(path)
    assert path.read_text() == "mine"
