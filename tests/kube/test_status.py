"""`moorage status -f`."""

import json
import random
from datetime import UTC, datetime

import pytest

from moorage import kube
from moorage.kube.diagnosis.queue_status import read_lines
from tests.cli.in_process import moorage
from tests.kube.build import cluster_of, node, pod

T0 = 1_772_438_400
GPU = "nvidia.com/gpu"
TEAMS = {
    "dialect": "kubernetes",
    "preemption": "reclaim",
    "reservations": "hold",
    "hold_share": 1,
    "partitions": [
        {
            "placementrules": [{"name": "tag", "value": "namespace"}],
            "queues": [
                {
                    "name": "root",
                    "submitacl": "*",
                    "queues": [
                        {"name": "a", "resources": {"guaranteed": {GPU: 8}, "max": {GPU: 24}}},
                        {"name": "b", "resources": {"guaranteed": {GPU: 8}, "max": {GPU: 8}}},
                    ],
                }
            ],
        }
    ],
}


def stamp(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC).isoformat()


def work(key, gpus=8, on=None, at=0, lasts=None, gang=None, owner=None, **spec):
    namespace, name = key.split("/")
    metadata = {"namespace": namespace, "creationTimestamp": stamp(at)}
    metadata["annotations"] = {"moorage/duration": str(lasts)} if lasts else {}
    metadata["ownerReferences"] = [{"kind": "ReplicaSet", "name": owner, "controller": True}] if owner else []
    labels, status = {"scheduling.x-k8s.io/pod-group": gang} if gang else {}, {"startTime": stamp(at)} if on else {}
    return pod(name, 1, on, labels, gpus, metadata, status, **{"schedulerName": "moorage", **spec})


def gang(key, members, **options):
    namespace, name = key.split("/")
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": {"minMember": members}}
    pods = [work(f"{key}-{number}", gang=name, **options) for number in range(members)]
    return [group | {"metadata": {"name": name, "namespace": namespace}}, *pods]


def machines(count):
    return [node(f"n{number}", cpu=64, gpus=8) for number in range(count)]


@pytest.fixture
def run(tmp_path):
    def run(objects, *options, config=TEAMS):
        (tmp_path / "objects.json").write_text(json.dumps({"kind": "List", "items": objects}))
        (tmp_path / "config.json").write_text(json.dumps(config))
        return moorage("status", "-f", tmp_path / "objects.json", "--config", tmp_path / "config.json", *options)

    return run


@pytest.fixture
def status(run):
    def status(*arguments, **options):
        done = run(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout)
        return {it["path"]: it for it in found["queues"]}, {it["name"].split()[0]: it for it in found["waiting"]}

    return status


def test_a_gang_has_its_place_its_held_room_and_its_start(status):
    running = [work("a/short", on="n0", lasts=3600), work("b/long", on="n1", lasts=7200)]
    queues, jobs = status([*machines(3), *running, *gang("a/train", 2, lasts=600), work("a/next", at=5)])
    a = queues["root.a"]
    assert [a[part][GPU] for part in ("allocated", "guaranteed", "max", "pending")] == [8, 8, 24, 24]
    assert (a["waiting"], queues["root"]["waiting"], queues["root.b"]["waiting"]) == (2, 2, 0)
    train = jobs["a/train"]
    assert (train["place"], train["pods"], train["held"]) == (1, ["a/train-0", "a/train-1"], ["n0", "n2"])
    assert (train["expected_start"], "held" in train["causes"]) == (T0 + 3600, True)
    assert (jobs["a/next"]["place"], jobs["a/next"]["expected_start"]) == (2, T0 + 4200)


def test_the_reason_allows_for_the_jobs_ahead_and_the_use_does_not(status):
    queues, jobs = status([*machines(1), work("a/first"), work("a/second", at=1)])
    assert GPU not in queues["root.a"]["allocated"]
    assert (jobs["a/first"]["reason"], jobs["a/first"]["causes"]) == ("it can be placed now", [])
    assert "insufficient" in jobs["a/second"]["causes"]


def test_room_that_is_held_for_an_older_job_is_not_offered_to_another_queue(status):
    small = work("b/small", gpus=1, at=600, preemptionPolicy="Never")
    _, jobs = status([*machines(2), work("a/x", on="n0"), *gang("a/train", 2), small])
    assert (jobs["a/train"]["held"], "earmarked" in jobs["b/small"]["causes"]) == (["n0", "n1"], True)


@pytest.mark.parametrize("older", [[], [work("b/tiny", None, at=-5)]])
def test_explain_does_not_offer_that_room_either(older):
    small = work("b/small", gpus=1, at=600, preemptionPolicy="Never")
    objects = [*machines(2), work("a/x", on="n0"), *older, *gang("a/train", 2), small]
    found = kube.explain(objects, "b/small", config=TEAMS)
    assert (found.node, "held for gang a/train" in found.message) == (None, True)
    causes = {key: each.message for each in kube.explain_pending(objects, config=TEAMS).causes for key in each.pods}
    assert "held for gang a/train" in causes["b/small"]
    assert causes.get("b/tiny") == ("it can be placed now" if older else None)
    assert kube.explain(objects, "b/small", config=TEAMS | {"reservations": "none"}).node == "n1"


def test_explain_measures_a_jobs_wait_up_to_the_time_of_the_objects():
    objects = [*machines(2), work("a/x", on="n0"), *gang("a/train", 2), work("a/small", gpus=1, at=200)]
    config = TEAMS | {"hold_after": 300}
    assert [kube.explain(objects, "a/small", config=config, now=T0 + it).node for it in (290, 310)] == ["n1", None]


DOUBT = "the running scheduler may be holding room"


def test_explain_says_that_it_cannot_know_of_a_hold_that_history_has_made():
    """The gang got its hold while the older pod was gated, and the objects no longer show that."""
    gated = work("a/small", gpus=1, at=-5, schedulingGates=[{"name": "later"}])
    objects = [*machines(2), work("a/x", on="n0"), *gang("a/train", 2), work("a/small", gpus=1, at=-5)]
    running = kube.load_cluster([*objects[:-1], gated], TEAMS)
    running.scheduler.advance(100)
    assert running.schedule() == []
    running.apply(objects[-1])
    assert running.schedule() == []
    found = kube.explain(objects, "a/small", config=TEAMS)
    assert (found.node, DOUBT in found.notes[-1]) == ("n1", True)
    assert DOUBT in kube.explain_pending(objects, config=TEAMS).notes[-1]
    assert "give it with --config" in kube.explain(objects, "a/small").notes[-1]


@pytest.mark.parametrize(("members", "reservations"), [(1, "hold"), (2, "none")])
def test_explain_has_no_such_doubt_if_nothing_could_be_held(members, reservations):
    objects = [*machines(2), work("a/x", on="n0"), *gang("a/train", members), work("a/small", gpus=1, at=-5)]
    found = kube.explain(objects, "a/small", config=TEAMS | {"reservations": reservations})
    assert (found.node, found.notes) == ("n1", [])


def test_explain_takes_a_job_by_the_name_that_status_shows():
    objects = [*machines(1), *gang("a/train", 2), work("b/web-x1", owner="web")]
    assert [kube.explain(objects, name).pod for name in ("a/train", "b/web")] == ["a/train-0", "b/web-x1"]


def test_a_job_behind_a_quota_starts_when_its_own_queues_work_ends(status):
    _, jobs = status([*machines(3), work("a/x", on="n0", lasts=100), work("b/x", on="n1", lasts=900), work("b/y")])
    assert (jobs["b/y"]["causes"][0], jobs["b/y"]["expected_start"]) == ("max_resources", T0 + 900)


@pytest.mark.parametrize("lasts", [None, 10])
def test_work_without_a_duration_or_past_it_promises_nothing(status, lasts):
    _, jobs = status([*machines(1), work("a/x", on="n0", lasts=lasts), work("a/y", at=500)])
    assert jobs["a/y"]["expected_start"] is None


def test_a_job_that_is_owed_room_names_its_victims(status):
    _, jobs = status([*machines(2), work("a/old", on="n0"), work("a/new", on="n1", at=9), work("b/owed")])
    assert (jobs["b/owed"]["reason"], jobs["b/owed"]["held"]) == ("it can start by evicting a/new", ["n1"])


def test_pods_in_no_queue_are_listed_and_other_schedulers_are_not(status):
    others = [work("a/theirs", on="n0", schedulerName="other"), work("a/theirs-too", schedulerName="other")]
    queues, jobs = status([*machines(1), *others, work("a/gated", schedulingGates=[{"name": "x"}]), work("c/lost")])
    assert {name: (job["queue"], job["place"]) for name, job in jobs.items()} == dict.fromkeys(
        ["a/gated", "c/lost"], (None, None)
    )
    assert ("scheduling gates" in jobs["a/gated"]["reason"], "rejected" in jobs["c/lost"]["reason"]) == (True, True)
    assert GPU not in queues["root"]["allocated"]


def test_a_volcano_job_that_is_not_admitted_is_listed_although_it_has_no_pods(status):
    spec = {"minMember": 2, "minResources": {GPU: 16}, "queue": "missing"}
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "spec": spec}
    group["metadata"] = {"name": "train", "namespace": "a"}
    _, jobs = status([*machines(1), group], "-n", "a", config={"actions": "enqueue, allocate", "tiers": []})
    assert (jobs["a/train"]["resources"], "missing" in jobs["a/train"]["reason"]) == ({GPU: 16}, True)


def test_an_exclusive_plan_has_no_line(status):
    _, jobs = status([*machines(1), work("a/x", on="n0", lasts=900), work("a/y", lasts=5)], "--plugin", "sjf")
    assert (jobs["a/y"]["place"], jobs["a/y"]["expected_start"]) == (None, None)


@pytest.mark.parametrize("choice", [("-n", "b"), ("--queue", "b"), ("--queue", "Root.B")])
def test_a_tenant_can_see_its_own_part(status, choice):
    queues, jobs = status([work("a/x"), work("b/y")], *choice)
    assert (queues.keys() - {"root"}, list(jobs)) == ({"root.b"}, ["b/y"])


@pytest.mark.parametrize(("choice", "cause"), [(("-n", "c"), "unknown namespace"), (("--queue", "c"), "unknown queue")])
def test_a_name_that_does_not_exist_is_refused(run, choice, cause):
    done = run([work("a/x")], *choice)
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


def test_replicas_are_one_row_and_names_stay_text(run):
    replicas = [work(f"a/web-{number}", at=number, owner="[red]\x1b") for number in range(300)]
    done = run([*machines(1), work("b/x", on="n0"), *replicas], config=TEAMS | {"reservations": "none"})
    assert r"1-300  300 pods of a/[red]\x1b (ReplicaSet): 8 GPU, 1 CPU each" in done.stdout


@pytest.mark.parametrize(("lasts", "start"), [(3600, T0 + 3600), (None, None)])
def test_a_held_job_has_its_start_even_with_no_time_to_look_ahead(lasts, start):
    cluster = cluster_of(config=TEAMS)
    cluster.scheduler.advance(T0 + 100)
    for each in (*machines(2), work("a/x", on="n0", lasts=lasts), work("b/x", on="n1", lasts=900), *gang("a/big", 2)):
        cluster.apply(each)
    cluster.schedule()
    [job] = read_lines(cluster, forecast_seconds=1e-9).jobs
    assert (job.held, job.expected_start) == (["n0", "n1"], start)


@pytest.mark.parametrize("seed", range(15))
def test_jobs_start_when_they_were_expected_to(seed):
    """Beside the engine's own cycles, with work that ends by its estimate. Asking changes no decision."""
    draw, objects = random.Random(seed), machines(3)
    for number in range(25):
        key, options = f"{draw.choice('aab')}/j{number}", {"gpus": draw.choice([1, 2, 4, 8]), "at": -number}
        options["lasts"] = draw.randrange(100, 10**6)
        objects += gang(key, 2, **options | {"gpus": 4}) if draw.random() < 0.2 else [work(key, **options)]
    config = TEAMS | {"reservations": "none", "preemption": "none"}

    def play(ask):
        cluster, ends, starts, expected = cluster_of(config=config), {}, {}, None
        scheduler = cluster.scheduler
        scheduler.advance(T0)
        for each in objects:
            cluster.apply(each)
        while True:
            for decision in cluster.schedule():
                starts[decision.key] = scheduler.now, decision.node
                ends[decision.key] = scheduler.now + scheduler.find(decision.key).duration
            if ask and expected is None:
                expected = {job.pods[0]: job.expected_start for job in read_lines(cluster, forecast_seconds=60).jobs}
                scheduler.audit()
            if not ends:
                return starts, expected
            scheduler.advance(min(ends.values()) - scheduler.now)
            for key in [key for key, end in ends.items() if end <= scheduler.now]:
                del ends[key]
                cluster.delete(scheduler.find(key).data)

    starts, expected = play(ask=True)
    assert len(expected) > 10
    assert expected == {key: starts[key][0] for key in expected}
    assert starts == play(ask=False)[0]
