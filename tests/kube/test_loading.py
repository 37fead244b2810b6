"""The fast ways to decode and load, against the plain ones."""

import copy
import gzip
import json
import pickle
import re
from random import Random

import msgspec
import pytest

from moorage import InputError, Plugin, kube
from moorage._util.memory import Memo
from moorage.kube.api.json_objects import decode_json, split_event, split_page
from moorage.kube.api.objects import Labels, convert, decode
from moorage.kube.api.replicas import original_of
from moorage.kube.cluster import dumps
from tests.kube import generate
from tests.kube.build import cluster_of, decide, node, pod

TOKEN = {"projected": {"sources": []}}


def without_nulls(data):
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    return [without_nulls(each) for each in data] if isinstance(data, list) else data


def replica(random, template, name):
    new = copy.deepcopy(template)
    time = f"2026-01-01T00:00:{random.randrange(60):02}Z"
    own = {"uid": name, "creationTimestamp": time, "deletionTimestamp": time, "annotations": {"ip": name}}
    new["metadata"] |= {"name": name, **dict(random.sample(list(own.items()), random.randrange(5)))}
    new["spec"]["volumes"] = [*new["spec"].get("volumes", ()), {"name": f"kube-api-access-{name}", **TOKEN}]
    new["spec"]["containers"][0]["volumeMounts"] = [{"name": f"kube-api-access-{name}"}]
    if random.random() < 0.7:
        new["spec"]["nodeName"] = f"n{random.randrange(4)}"
        new["status"] = {"phase": "Running", "startTime": time, "conditions": [{"type": "Ready", "message": name}]}
    return new


def documents(seed, count=60):
    random = Random(seed)
    templates = [without_nulls(generate.pod(random, "template")) for _ in range(5)]
    pods = [replica(random, random.choice(templates), f"p{index}") for index in range(count)]
    return [*(generate.node(random, f"n{index}") for index in range(3)), *pods, generate.other(random)]


@pytest.mark.parametrize("seed", range(5))
def test_a_copied_replica_equals_one_decoded_in_full(seed):
    found = []
    for document in (each for each in documents(seed) if each["kind"] == "Pod"):
        plain = convert(document, kube.Pod)
        for fast in decode(document), decode_json(json.dumps(document).encode(), kube.Pod):
            assert (fast, hash(fast), fast.key, fast.storage) == (plain, hash(plain), plain.key, plain.storage)
            assert (fast.info, fast.demand) == (plain.info, plain.demand)
            found.append(fast)
    assert sum(original_of(each) is not None for each in found) > len(found) / 2


@pytest.mark.parametrize("seed", range(5))
def test_a_pod_made_from_a_template_equals_one_decoded_in_full(seed):
    random, found = Random(seed), []
    template = without_nulls(generate.pod(random, "template"))
    for index in range(40):
        document, other = replica(random, template, f"p{index}"), without_nulls(generate.pod(random, "other"))
        for part, field in ("metadata", "labels"), ("spec", "affinity"):
            document[part].pop(field, None)
            document[part] |= random.choice([{}, {field: None}, *3 * [{field: other[part].get(field, {})}]])
        document["spec"]["volumes"] += random.choice([[], [{"persistentVolumeClaim": {"claimName": f"c{index}"}}]])
        plain = convert(document, kube.Pod)
        for fast in filter(None, (decode(document), decode_json(json.dumps(document).encode(), kube.Pod))):
            assert (fast, hash(fast), fast.key, fast.storage) == (plain, hash(plain), plain.key, plain.storage)
            assert (fast.info, fast.demand) == (plain.info, plain.demand)
            found.append(fast)
    assert len({id(each.__dict__["_template"]) for each in found}) <= 4


def test_a_replica_has_every_field_of_the_metadata():
    names = {"name", "uid", "annotations", "creation_timestamp", "deletion_timestamp"}
    assert set(decode(pod("a")).metadata.__struct_fields__) == names | {"namespace", "labels", "owner_references"}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"metadata": {"name": "a\nb"}}, "printable"),
        ({"metadata": {"creationTimestamp": "yesterday"}}, "creationTimestamp"),
        ({"metadata": {"annotations": {"a": 1}}}, "must be text"),
        ({"on": 7}, "nodeName"),
        ({"cpu": True}, "cpu"),
    ],
)
def test_a_valid_replica_lets_no_invalid_one_through(change, problem):
    valid = decode(pod("a", on="n"))
    invalid = pod("b", **{"on": "n", **change})
    with pytest.raises(InputError, match=problem):
        decode(invalid)
    assert decode_json(json.dumps(invalid).encode(), type(valid)) is None


def test_only_the_token_is_left_out_of_the_volumes():
    claim = {"name": "kube-api-access-mine", "persistentVolumeClaim": {"claimName": "c"}}
    found = decode(pod("a", volumes=[{"name": "scratch"}, claim, {"name": "kube-api-access-x7f2k", **TOKEN}]))
    assert [each.name for each in found.spec.volumes] == ["scratch", "kube-api-access-mine"]
    assert [each.name for each in found.storage] == ["kube-api-access-mine"]


def test_pages_and_events_are_split():
    item = json.dumps(without_nulls(pod("a", metadata={"resourceVersion": "7"})))
    page = split_page(f'{{"metadata": {{"resourceVersion": "9", "continue": "more"}}, "items": [{item}]}}'.encode())
    event = split_event(f'{{"type": "ADDED", "object": {item}}}'.encode())
    assert (page.resource_version, page.continue_token, event.type, event.resource_version) == (
        "9",
        "more",
        "ADDED",
        "7",
    )
    assert decode_json(page.items[0], kube.Pod) == decode_json(event.object, kube.Pod) == decode(pod("a"))
    with pytest.raises(msgspec.DecodeError):
        split_event(b"{}")


@pytest.mark.parametrize("make", [lambda key: key, list], ids=["interned", "derived"])
def test_a_memo_keeps_what_is_in_use_and_nothing_else(make):
    memo = Memo(make)
    used = [memo[index, "used"] for index in range(5000)]
    for index in range(40_000):
        memo[index, "unused"]
    assert len(memo) <= 2 * len(used) + 2
    assert all(memo[index, "used"] is each for index, each in enumerate(used))


def test_labels_are_pickled_without_their_hash():
    labels = Labels(app="a")
    hash(labels)
    assert b"_hash" not in pickle.dumps(labels)
    assert {labels: 1}[pickle.loads(pickle.dumps(labels))] == 1


@pytest.mark.parametrize(
    "change", ["it['a'] = 'b'", "del it['app']", "it |= {}", "it.update(a='b')", "it.pop('app')", "it.clear()"]
)
def test_labels_that_replicas_share_cannot_be_changed(change):
    one, other = (decode(pod(name, labels={"app": "a"})) for name in "ab")
    with pytest.raises(TypeError, match="read-only"):
        exec(change, {"it": one.metadata.labels})
    assert other.metadata.labels == {"app": "a"}


def layouts(objects):
    pods = [{key: each[key] for key in ("metadata", "spec", "status")} for each in objects if each["kind"] == "Pod"]
    listing = {"kind": "List", "apiVersion": "v1", "metadata": {}, "items": objects}
    typed = {"kind": "PodList", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}, "items": pods}
    unknown = {"apiVersion": "x/v1", "kind": "Thing", "items": [1, 2]}
    return {
        "kubectl": json.dumps(listing, indent=4, sort_keys=True),
        "windows": "\ufeff" + json.dumps(listing, indent=1).replace("\n", "\r\n"),
        "typed": json.dumps(typed),
        "typed and sorted": json.dumps(typed, sort_keys=True),
        "joined": "".join(json.dumps(each) for each in (listing, unknown, {**listing, "items": []}, typed)),
        "nested": json.dumps({**listing, "items": [listing, typed]}),
        "lines": "\n".join(map(json.dumps, objects)),
    }


@pytest.mark.parametrize("layout", layouts([]))
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_file_is_read_as_a_small_one(layout, pack, tmp_path, monkeypatch):
    objects = [*documents(1, 150), pod("odd", metadata={"annotations": {"text": '\\"]}, {é', "kind": "Node"}})]
    (path := tmp_path / "dump.json").write_bytes(pack(layouts(objects)[layout].encode()))
    whole = dumps.read_objects(path)
    monkeypatch.setattr(dumps, "_LARGE", 257)
    monkeypatch.setattr(dumps, "parse_documents", None)
    assert dumps.read_objects(path) == whole
    assert len(whole) > 150


def outcome(path):
    try:
        return dumps.read_objects(path)
    except InputError:
        return "refused"


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_is_accepted_or_refused_whatever_its_size(seed, tmp_path, monkeypatch):
    random, path, accepted = Random(seed), tmp_path / "dump.json", 0
    texts = list(layouts(documents(seed, 6)).values())
    for _ in range(100):
        text, pattern = random.choice(texts), random.choice([r'"[^"]*"', r'(?<=: )(?:"[^"]*"|\w+)', r"\S"])
        start, end = random.choice([found.span() for found in re.finditer(pattern, text)])
        other = random.choice(
            ["", "null", '""', '"kind"', '"name"', '"Pod"', "1.0", "-1", "[]", "{}", "true", ",", "NaN"]
        )
        path.write_bytes((text[:start] + other + text[end:]).encode())
        monkeypatch.setattr(dumps, "_LARGE", 1 << 30)
        whole = outcome(path)
        monkeypatch.setattr(dumps, "_LARGE", random.randrange(20, 900))
        assert outcome(path) == whole, (text[max(start - 40, 0) : end], other)
        accepted += whole != "refused"
    assert accepted > 5


def test_a_large_yaml_file_may_start_as_json_does(tmp_path, monkeypatch):
    objects = documents(1, 10)
    (path := tmp_path / "dump.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    monkeypatch.setattr(dumps, "_LARGE", 4000)
    assert dumps.read_objects(path) == [decode(each) for each in objects]


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ('{"kind": "Pod", "apiVersion": "v1", "metadata": {"name": "a"}}', "Pod default/a: .*spec"),
        ('{"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": "a", "name": "b"}}', "'name' appears twice"),
        ('{"kind": "namespace", "apiVersion": "v1", "metadata": {"name": "a"}}', "is spelt 'Namespace'"),
        ('{"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": "a"}, "x": nul}', "invalid JSON"),
        ('{"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": "a"}} {}', "invalid JSON"),
        ('{"kind": "Namespace", "x": ' + "[" * 200 + "]" * 200 + "}", "nested deeper"),
        ('{"kind": "Name', "invalid JSON"),
        ("7", "expected a Kubernetes object"),
    ],
    ids=range(8),
)
def test_a_fault_in_a_large_file_is_reported_with_its_line(item, problem, tmp_path, monkeypatch):
    good = "".join(json.dumps(node(f"n{index}")) + ",\n" for index in range(20))
    (path := tmp_path / "dump.json").write_text(f'{{"kind": "List",\n"items": [\n{good}{item}]}}')
    monkeypatch.setattr(dumps, "_LARGE", 257)
    with pytest.raises(InputError, match=problem) as caught:
        dumps.read_objects(path)
    assert (caught.value.file, caught.value.line) == (path, 23)


def test_the_items_of_a_parsed_list_may_be_generated():
    assert len(dumps.read_objects({"kind": "List", "items": (node(name) for name in "ab")})) == 2


class Reserving(Plugin):
    def __init__(self):
        self.keys = []

    def reserve(self, ask, node):
        if ask.key == "default/bad":
            raise RuntimeError("no")
        self.keys.append(ask.key)


def test_loading_in_slices_goes_on_after_a_fault_and_reserves_running_pods():
    plugin, faults = Reserving(), []
    cluster = kube.Cluster(plugins=[plugin])
    pods = [pod(name, cpu=0, on="n") for name in ("first", "bad", *map(str, range(600)))]
    steps = list(cluster.load(map(decode, [*pods, node("n")]), lambda each, _: faults.append(each.key)))
    assert (len(steps), faults, len(plugin.keys)) == (2, ["default/bad"], 601)


def test_a_running_pod_is_not_resubmitted_for_a_start_time_or_a_budget():
    plugin = Reserving()
    old, young = (pod(name, cpu=2, on="n", labels={"app": name}) for name in ("old", "young"))
    cluster = cluster_of(node("n"), old, young, plugins=[plugin])
    cluster.apply(old | {"status": {"startTime": "1970-01-01T00:00:05Z"}})
    cluster.apply(young | {"status": {"startTime": "1970-01-01T00:00:09Z"}})
    cluster.scheduler.advance(10)
    assert [ask.started for ask in cluster.scheduler.node("n").allocations] == [5, 9]
    cluster.apply(pod("urgent", cpu=2, priority=9))
    assert kube.explain(cluster, "urgent").preemption.victims == ["default/young"]
    spec = {"selector": {"matchLabels": {"app": "young"}}}
    cluster.apply({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec})
    assert decide(cluster) == {"old": None}
    assert plugin.keys == ["default/old", "default/young"]
