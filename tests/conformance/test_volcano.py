"""Outcomes recorded from Volcano's scheduler at ed72c7c81, on Kubernetes 1.34.3.

A case's `expect` has some of these keys:

    bound         the pods that were pending and ended on a node
    evicted       the running pods that were evicted
    evicted_from  in its place where Volcano picks at random among a group's pods: how many of each PodGroup
    nodes         each bound pod's node, where no two nodes scored the same
    domains       for each PodGroup with a topology, the smallest HyperNode that holds its pods, if any
    subgroups     the same for each PODGROUP/POLICY/LABEL-VALUES of a subGroupPolicy
"""

import json
import re
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from moorage import ConfigWarning, sim
from moorage.config import load_config

GROUP = "scheduling.k8s.io/group-name"
FILES = sorted(Path(__file__).with_name("volcano").glob("*.jsonl"))
CASES = {case["name"]: case for file in FILES for case in map(json.loads, file.read_text().splitlines())}
MANUAL = Path(__file__).parents[2] / "docs" / "kubernetes" / "volcano.md"
LISTED = set(re.findall(r"`([a-z0-9-]+)`", MANUAL.read_text().partition("### Recorded cases that differ")[2])) & {
    *CASES
}
"""The manual gives the reason for each."""


def named(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def has_labels(item, selector):
    return selector.get("matchLabels", {}).items() <= item["metadata"].get("labels", {}).items()


def nodes_by_hypernode(objects):
    """Lowest tier first."""
    nodes, found = named(objects, "Node"), {}

    def chosen(member):
        exact, pattern, labels = map(member["selector"].get, ("exactMatch", "regexMatch", "labelMatch"))
        if exact:
            return {exact["name"]} if member["type"] == "Node" else found.get(exact["name"], set())
        return {it for it in nodes if (re.search(pattern["pattern"], it) if pattern else has_labels(nodes[it], labels))}

    for name, each in sorted(named(objects, "HyperNode").items(), key=lambda pair: pair[1]["spec"]["tier"]):
        found[name] = set().union(*map(chosen, each["spec"]["members"]))
    return found


def confined_sets(pod, groups):
    """The entries of `domains` and `subgroups` that a pod counts in."""
    name, labels = pod["metadata"]["annotations"][GROUP], pod["metadata"].get("labels", {})
    if "networkTopology" in groups[name]["spec"]:
        yield "domains", name
    for policy in groups[name]["spec"].get("subGroupPolicy", []):
        values = [labels.get(key) for key in policy.get("matchLabelKeys", [])]
        if values and all(values) and has_labels(pod, policy.get("labelSelector", {})):
            if "networkTopology" in policy:
                yield "subgroups", "/".join([name, policy["name"], *values])
            return


def outcome(case, full_scan=False):
    objects = case["objects"]
    with warnings.catch_warnings(action="ignore", category=ConfigWarning):
        result = sim.simulate(objects=objects, config=load_config(case["config"]), full_scan=full_scan)
    placed = {key.partition("/")[2]: node for key, node in result.placements.items()}
    evicted = sorted(key.partition("/")[2] for key in result.evicted)
    pods, used, below = named(objects, "Pod"), defaultdict(set), nodes_by_hypernode(objects)
    running = {name: pod["spec"]["nodeName"] for name, pod in pods.items() if pod["status"]["phase"] == "Running"}
    for name, node in (running | placed).items():
        for entry in () if name in evicted else confined_sets(pods[name], named(objects, "PodGroup")):
            used[entry].add(node)
    found = {"bound": sorted(placed), "evicted": evicted, "nodes": placed, "domains": {}, "subgroups": {}}
    found["evicted_from"] = Counter(pods[name]["metadata"]["annotations"][GROUP] for name in evicted)
    for (key, group), nodes in used.items():
        found[key][group] = next((name for name in below if nodes <= below[name]), None)
    return {key: found[key] for key in case["expect"]}


def test_every_recorded_case_is_here():
    assert len(CASES) == 236


@pytest.mark.parametrize("name", CASES)
def test_the_outcome_is_volcanos_unless_the_manual_lists_the_case(name):
    found = outcome(CASES[name])
    if name in LISTED:
        assert found != CASES[name]["expect"]
    else:
        assert found == CASES[name]["expect"]
    if found.get("evicted") or found.get("evicted_from"):
        assert outcome(CASES[name], full_scan=True) == found
