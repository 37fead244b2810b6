"""What a question costs, against loading the dump that it is about."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.harness import Options, Row, at_most, run_command, run_python
from benches.workloads.realistic import RealisticCluster, manifest

TITLE = "The realistic cluster: whatif on 1,000 nodes and 30,000 pods"
SHARES_MACHINE = True

NODES = 1000
NOTE = (
    "Each row is the CPU time of the whole command, against a process that only calls load_cluster() on the same dump. "
    "The last two place pods in proportion to the cluster, and have no target."
)
_LOAD = "import sys; from moorage import kube; kube.load_cluster(sys.argv[1])"


def rows(options: Options) -> Iterator[Row]:
    nodes = options.sized(NODES, least=30)
    with TemporaryDirectory() as folder:
        dump, web, large, ours = (Path(folder, f"{name}.json") for name in ("cluster", "web", "large", "ours"))
        dump.write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": list(RealisticCluster(nodes).objects())})
        )
        web.write_text(_deployment(nodes // 5, "1"))
        large.write_text(_deployment(nodes // 2, "30"))
        ours.write_text(_deployment(1, "8", "moorage"))
        drained = ",".join(f"n{index}" for index in range(0, nodes, 100))
        questions: dict[str, list[str | Path]] = {
            "A manifest with a pod for every fifth node": ["--apply", web],
            "Draining 1% of the nodes": ["--drain", drained],
            "  when the displaced pods are another scheduler's": ["--drain", drained, "--apply", ours],
            "Adding 10% more nodes for pods that do not fit": ["--apply", large, "--add", f"{nodes // 10} x n1"],
            "The fewest nodes to add for those pods": ["--apply", large, "--add", "n1", "--fewest"],
        }
        searches: dict[str, list[str | Path]] = {
            "The most replicas of 8 cores": ["--apply", ours, "--most"],
            "Which nodes could go": ["--spare"],
        }
        for name, words in (questions | searches).items():
            loading = run_python("-c", _LOAD, dump).cpu_seconds
            usage = run_command("whatif", "-f", dump, *words, "--json")
            if not ((answer := json.loads(usage.output))["placed"] or answer.get("spare")):
                raise RuntimeError(f"nothing was placed: {answer['sentence']}")
            row = at_most(
                name, usage.cpu_seconds / loading, 2, detail=f"{usage.cpu_seconds:.1f} s against {loading:.1f} s"
            )
            yield replace(row, note=NOTE) if name in questions else Row(name, row.measured)


def _deployment(replicas: int, cpu: str, scheduler: str = "default-scheduler") -> str:
    labels, container = {"app": "new"}, {"name": "main", "image": "new:1", "resources": {"requests": {"cpu": cpu}}}
    template = {"metadata": {"labels": labels}, "spec": {"schedulerName": scheduler, "containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return json.dumps(manifest("apps/v1", "Deployment", "new", "ns0", spec=spec))
