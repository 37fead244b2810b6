"""Input that is too large, too deep or built to be slow."""

import gzip
import json
import tracemalloc
from random import Random

import pytest

from moorage import InputError, Scheduler, kube, sim
from moorage._util.files import read_text
from moorage.config.queues import rules
from moorage.kube.cluster import dumps
from moorage.sim.readers import formats, table
from tests.input import samples
from tests.input.damage import damaged
from tests.kube import build
from tests.kube.batch import batch

DEEP = '{"a":' * 20_000 + "1" + "}" * 20_000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def peak_mib(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / (1 << 20)
    finally:
        tracemalloc.stop()


def test_a_high_limit_claims_no_memory_for_a_small_file(path):
    path.write_text("a: 1")
    assert peak_mib(lambda: read_text(path, max_mib=4096)) < 4


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused_without_being_held(pack, path):
    path.write_bytes(pack(bytes(9 << 20)))

    def refuse():
        with pytest.raises(InputError, match="limit of 8 MiB"):
            read_text(path, max_mib=8)

    assert peak_mib(refuse) < 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,cpu" + ',"a"' * 100_000 + "\n", "limit of 1,000 columns"),
        ("".join(f'{{"name": "a{n}", "k{n}": 1}}\n' for n in range(1100)), "limit of 1,000 columns"),
        ("name,cpu\n" + "\n" * table.MAX_LINES, "limit of 10,000,000 lines"),
        ("1 " + "1" * 300_000 + " " * 300_000 + ",\n", "expected one JSON object"),
        (f'{samples.RECORDING}{{"apply":{DEEP}}}\n{{"schedule":2000}}\n', "line 9: not a line of a recording"),
    ],
    ids=["header", "keys", "lines", "digits", "recording"],
)
@pytest.mark.filterwarnings("ignore:.*is not used")
def test_workloads(text, words, path):
    path.write_text(text)
    with pytest.raises(InputError, match=words):
        sim.read_workload(path)


def test_rows_of_one_name_are_numbered_on_up_to_the_limit_of_nodes(path, monkeypatch):
    path.write_text("name,count\nn-2,\nn,2\nn,1\nm,\n")
    assert [each.name for each in sim.read_nodes(f"{path} + 1 x name=n")] == ["n-2", "n-1", "n-3", "n-4", "m", "n-5"]
    monkeypatch.setattr(formats, "MAX_NODES", 4)
    with pytest.raises(InputError, match="limit of 4 nodes"):
        sim.read_nodes(path)


@pytest.mark.parametrize("key", ["user.info", "task-groups"])
def test_a_deeply_nested_annotation_holds_only_its_pod(key):
    text = DEEP if key == "user.info" else f"[{DEEP}]"
    cluster = build.cluster_of(batch.node("n1"), batch.pod("bad", annotations={batch.YUNIKORN + key: text}))
    cluster.apply(batch.pod("good"))
    assert build.decide(cluster) == {"good": "n1"}
    assert f"{key} is malformed" in batch.why(cluster, "bad")


def test_an_object_that_contains_itself():
    pod = batch.pod("p")
    pod["spec"]["extra"] = pod
    with pytest.raises(InputError, match="Pod default/p: it is nested too deeply"):
        kube.load_cluster(pod)


def test_a_long_json_text_that_is_cut_short_is_not_read_again_as_yaml(path):
    path.write_text(json.dumps({"kind": "List", "items": samples.GANGS * 30})[:-10])
    with pytest.raises(InputError, match="invalid JSON"):
        dumps.read_objects(path)


def test_a_large_list_reads_as_a_small_one(tmp_path, monkeypatch):
    path = tmp_path / "dump.json"

    def outcome(large):
        monkeypatch.setattr(dumps, "_LARGE", large)
        try:
            return dumps.read_objects(path)
        except InputError as error:
            return error.message

    typed = {
        "apiVersion": "v1",
        "kind": "PodList",
        "items": [{"metadata": {"name": "p"}, "spec": {"containers": [{}]}}],
    }
    for seed in range(60):
        listed = typed if seed % 3 == 0 else {"kind": "List", "items": samples.SHARED_GPUS}
        path.write_text(json.dumps(damaged(listed, Random(seed)) if seed > 1 else listed))
        assert outcome(100) == outcome(1 << 30)


def test_a_large_list_is_never_parsed_whole(tmp_path, monkeypatch):
    path = tmp_path / "dump.json"
    path.write_text(json.dumps({"kind": "List", "items": [{"kind": "Event", "data": [{}] * 1000}] * 60}))
    whole = peak_mib(lambda: dumps.read_objects(path))
    monkeypatch.setattr(dumps, "_LARGE", 4096)
    assert peak_mib(lambda: dumps.read_objects(path)) < whole / 3


def filtered(*patterns):
    placement = [{"name": "fixed", "value": "root.a", "filter": {"users": [each]}} for each in patterns]
    queues = [{"name": "root", "submitacl": "*", "queues": [{"name": "a"}]}]
    return Scheduler({"partitions": [{"name": "default", "placementrules": placement, "queues": queues}]})


def test_a_regular_expression_does_not_backtrack():
    scheduler = filtered("^(a+)+$")
    scheduler.add_app("matches", user="a" * 4000)
    scheduler.add_app("does not", user="a" * 4000 + "b")
    assert [app.id for app in scheduler.apps()] == ["matches"]


def test_regular_expressions_are_limited_in_size_and_number(monkeypatch):
    filtered(r"^\pL+[0-9]{1,1000}$")
    with pytest.raises(InputError, match="too large"):
        filtered("(a?){1000}" * 100)
    monkeypatch.setattr(rules, "MAX_PATTERNS", 2)
    filtered("a+", "b+", "a+")
    with pytest.raises(InputError, match="limit of 2"):
        filtered("a+", "b+", "c+")
