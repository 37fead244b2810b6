"""kubectl cluster-info dump, support bundles and must-gathers."""

import gzip
import json
import tarfile

import pytest
import yaml

from moorage import InputError, kube
from moorage.kube.cluster import dumps
from moorage.kube.cluster.container_logs import LogFilter
from tests.cli.in_process import moorage
from tests.kube.build import node, pod

NODES = {"kind": "NodeList", "apiVersion": "v1", "items": [node("n")]}
PODS = {"kind": "PodList", "apiVersion": "v1", "items": [pod("new")]}
LATER_PODS = {"kind": "PodList", "apiVersion": "v1", "items": [pod("later")]}


def log(name, text):
    title = f"logs for container c of pod default/{name} ===="
    return f"==== START {title}\n{text}==== END {title}\n"


LOGS = log("a", json.dumps(node("only-logged")) + "\n" + log("inner", "")) + log("b", "a: [\n" * 900 + "no line end")


def dump(form):
    if form == "json":
        nodes, pods, later = (json.dumps(each, indent=4) + "\n" for each in (NODES, PODS, LATER_PODS))
    else:
        nodes, pods, later = ("---\n" + yaml.safe_dump(each) for each in (NODES, PODS, LATER_PODS))
    return f"{nodes}{pods}{LOGS}{later}Cluster info dumped to standard output\n"


def names(source):
    return [each.name for each in dumps.read_objects(source)]


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode().replace(b"no line end", b"\xff\x00")),
    ],
    ids=["plain", "PowerShell", "binary log"],
)
@pytest.mark.parametrize("form", ["json", "yaml"])
def test_the_logs_of_a_cluster_info_dump_are_passed_over_and_counted(form, save, tmp_path):
    (path := tmp_path / "dump.txt").write_bytes(save(dump(form)))
    assert names(path) == ["n", "new", "later"]
    found = kube.explain(path, "default/later")
    assert (found.node, found.notes) == ("n", [f"Passed over 2 container logs in {path}."])


def test_a_large_dump_loses_its_logs_too(tmp_path, monkeypatch):
    (path := tmp_path / "dump.json").write_text(dump("json"))
    monkeypatch.setattr(dumps, "_LARGE", 257)
    monkeypatch.setattr(dumps, "parse_documents", None)
    assert names(path) == ["n", "new", "later"]


@pytest.mark.parametrize("size", [1, 7, 61, 2048, 3001])
def test_a_marker_may_span_chunks(size):
    data = (dump("json") + LOGS * 2).replace("Cluster info", "").encode()
    whole = b"".join(LogFilter().apply([data]))
    assert b"".join(LogFilter().apply(data[at : at + size] for at in range(0, len(data), size))) == whole
    assert (whole.count(b"\n"), b"logs" in whole) == (data.count(b"\n"), False)


def test_a_dump_that_ends_in_a_log_is_said_to_be_cut_short(tmp_path):
    (path := tmp_path / "dump.txt").write_text(dump("json").partition("no line end")[0])
    assert "cut short" in kube.explain_pending(path).notes[-1]


def folder(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def bare(item):
    return {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}


OTHER_FILES = {
    "cluster-info/cluster_version.json": {"info": {"major": "1"}},
    "cluster-resources/resources.json": [{"groupVersion": "v1", "resources": [{"name": "pods", "kind": "Pod"}]}],
    "cluster-resources/pods-errors.json": ["forbidden"],
    "cluster-resources/disks.yaml": "- kind: Disk\n  metadata:\n    owners:\n    - kind: Node\n  ip: ***HIDDEN***\n",
    "cluster-resources/pods/logs/default/new/c.log": "listening",
    "etcd/empty.json": "",
    "audit.json": '{"stage": "Res',
}


@pytest.mark.parametrize("lists", [(NODES, PODS), ([bare(node("n"))], [bare(pod("new"))])], ids=["lists", "arrays"])
def test_a_support_bundle_is_read_and_its_other_files_are_counted(lists, tmp_path):
    own = dict(zip(("cluster-resources/nodes.json", "cluster-resources/pods/default.json"), lists, strict=True))
    root = folder(tmp_path, OTHER_FILES | own)
    for command in ("explain", "simulate"):
        answer = json.loads(moorage(command, "-f", root, "--json").stdout)
        assert answer["nodes"] == 1
        assert any(note.startswith(f"Passed over 7 of 9 files in {root}") for note in answer["notes"])
    assert kube.explain(root, "default/new").node == "n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind: Deployment\n---\nkind: Pod\nmetadata: {name: [\n", "invalid YAML"),
        (json.dumps(PODS)[:-9], "invalid"),
        ("kind: Pod\nmetadata: {name: a}\n", "Pod default/a"),
    ],
    ids=["manifest", "cut short", "field"],
)
def test_a_damaged_file_of_objects_in_a_folder_is_not_passed_over(text, words, tmp_path):
    with pytest.raises(InputError, match=words) as caught:
        names(folder(tmp_path, {"nodes.json": NODES, "pods.yaml": text}))
    assert caught.value.file == tmp_path / "pods.yaml"


def test_a_file_that_is_named_must_hold_objects(tmp_path):
    with pytest.raises(InputError, match="it has no kind"):
        names(folder(tmp_path, OTHER_FILES) / "cluster-info/cluster_version.json")


def test_an_archive_is_called_one(tmp_path):
    with tarfile.open(path := tmp_path / "bundle.tar.gz", "w:gz") as archive:
        archive.add(folder(tmp_path / "bundle", {"nodes.json": NODES}), "bundle")
    with pytest.raises(InputError, match="unpack it"):
        names(path)
