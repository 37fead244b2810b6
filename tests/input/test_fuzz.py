"""Damaged input is taken or refused with one of moorage's errors. Set MOORAGE_FUZZ=100 for that many times as much."""

import json
import os
from contextlib import redirect_stdout, suppress
from functools import cache
from io import BytesIO, TextIOWrapper
from random import Random

import pytest

from moorage import Gpu, InputError, Resources, Scheduler, kube, sim
from moorage._util.documents import parse_documents
from moorage.cli.main import main
from moorage.cli.render.replay import describe_scenario
from moorage.scenario import Scenario
from tests.input import samples
from tests.input.damage import NUMBERS, WORDS, damaged, garbled, odd
from tests.scheduler.engine.builders import Listener

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROOM = {"cpu": 5, "memory": "8Gi"}
SIZE = {"cpu": 1, "memory": "1Gi"}
WORK = {"gpu": {"count": 1, "share": 0.5}, "priority": 1, "duration": 5, "tags": {"a": "b"}, "budgets": ["pdb"]}
FOREIGN = [b"n1", object(), {"a"}, (), range(3), 1j, {1: 1}, {b"cpu": 1}, [object()], Resources(ROOM), Gpu(), int]
CALLS = [
    ("add_node", {"id": "n1", "capacity": ROOM, "attributes": {"rack": "a"}, "devices": {"count": 2, "model": "T4"}}),
    ("add_nodes", {"nodes": [{"id": "n2", "capacity": ROOM, "devices": [{"memory": "8Gi", "slots": 2}, "T4"]}]}),
    ("add_app", {"id": "a", "queue": "root.default", "user": "ada", "groups": ["ml"], "tags": {"a": "b"}}),
    ("add_app", {"id": "g", "gang": {"min_members": 2, "roles": {"ps": 1}, "preferred_topology": "rack"}}),
    ("add_app", {"id": "p", "placeholder_ask": SIZE, "gang_style": "Hard", "placeholder_timeout": 10}),
    ("set_budget", {"name": "pdb", "allowed": 1}),
    ("occupy", {"key": "o", "node": "n1", "resources": SIZE, "started": 0, **WORK}),
    ("ask", {"key": "r", "app": "a", "resources": SIZE, "node": "n2", "devices": [0], "started": 0, **WORK}),
    ("ask", {"key": "k", "app": "a", "resources": {"cpu": 3}, "allow_preempt_self": True, "created": 0, **WORK}),
    ("ask", {"key": "h", "app": "p", "resources": SIZE, "placeholder": True, "task_group": "t", "nominal": [SIZE] * 2}),
    ("ask_many", {"asks": ["g1", {"key": "g2", "role": "ps"}], "app": "g", "resources": SIZE, "unchecked": ["x"]}),
    ("schedule", {}),
    ("ask", {"key": "t", "app": "p", "resources": SIZE, "task_group": "t", "required_node": "n1"}),
    ("ask", {"key": "big", "app": "a", "resources": {"cpu": 3}, "priority": 9, "allow_preempt_other": True}),
    *((name, {"key": "big"}) for name in ("why_pending", "scores", "verdicts", "plan_preemption", "refusals", "find")),
    ("advance", {"seconds": 100}),
    ("schedule", {}),
    ("update_node", {"id": "n1", "capacity": SIZE, "devices": 1}),
    ("terminate", {"key": "r"}),
    ("confirm", {"key": "k"}),
    ("refuse", {"key": "g1", "reason": "no"}),
    ("drain_node", {"id": "n2"}),
    ("reconfigure", {"config": {"preemption": "reclaim", "queues": [{"name": "default"}]}}),
    ("schedule", {}),
    ("queue", {"path": "root.default", "partition": "default"}),
    ("release", {"app": "a", "key": "k", "termination": "STOPPED_BY_RM"}),
    ("release_many", {"keys": ["g1", "t"]}),
    ("vacate", {"key": "o"}),
    ("remove_node", {"id": "n1"}),
    ("fail_app", {"id": "g"}),
    ("remove_app", {"id": "a"}),
    ("schedule", {}),
]
COMMANDS = [
    (["validate"], samples.CONFIGS),
    (["explain", "-f"], samples.DUMPS),
    (["simulate", "-f"], samples.DUMPS),
    (["replay"], samples.SCENARIOS | {"recording.jsonl": samples.RECORDING}),
    (["simulate", "--nodes", "2 x cpu=64 memory=1Ti gpu=8", "--workload"], samples.WORKLOADS),
]


@cache
def recorded(peer):
    files = sorted((samples.ROOT / "tests" / "conformance" / peer).glob("*.jsonl"))
    return [line for file in files for line in file.read_text().splitlines()]


def written(texts, random, folder):
    name = random.choice(list(texts))
    text = texts[name]
    for _ in range(random.randint(1, 2)):
        text = garbled(text, random)
    (folder / name).write_bytes(text.encode(errors="surrogatepass"))
    return folder / name


def amounts(random, _folder):
    text = garbled(random.choice(("1.5Gi", "500m", "1e3", "12")), random)
    resources = Resources({random.choice(("cpu", "memory", random.choice(WORDS))): random.choice((text, odd(random)))})
    assert resources + resources - resources == resources
    assert Gpu(*(random.choice((1, 1, text, random.choice(NUMBERS))) for _ in range(3))).share <= 1


def commands(random, folder):
    """To the end, as what is printed holds the damage too."""
    words, texts = random.choice(COMMANDS)
    output = TextIOWrapper(BytesIO(), "utf-8")
    with redirect_stdout(output), pytest.raises(SystemExit) as ended:
        main([*words, str(written(texts, random, folder))])
    assert ended.value.code in (0, 2)
    if ended.value.code:
        raise InputError("refused")


def configurations(random, _folder):
    config = parse_documents(random.choice(list(samples.CONFIGS.values())))[0]
    scheduler = Scheduler(damaged(config, random))
    for name, arguments in CALLS[:12]:
        with suppress(InputError):
            getattr(scheduler, name)(**arguments)
    scheduler.audit()


def scenarios(random, _folder):
    case = json.loads(random.choice(recorded("yunikorn")))
    scenario = Scenario(damaged({"config": case["config"], "steps": case["steps"][:40]}, random))
    turns = list(scenario.play())
    list(describe_scenario(turns))
    for turn in turns[-1:]:
        turn.scheduler.audit()


def _explain_and_schedule(objects, config):
    cluster = kube.load_cluster(objects, config)
    kube.explain_pending(cluster)
    cluster.schedule()
    cluster.scheduler.audit()


def objects(random, _folder):
    case = json.loads(random.choice(recorded("kube")))
    case = damaged([case["objects"], case["config"]], random)
    _explain_and_schedule({"kind": "List", "items": case[0]}, case[-1] if isinstance(case[-1], dict) else None)


def annotations(random, _folder):
    things = random.choice((samples.SHARED_GPUS, samples.GANGS))
    config = random.choice((None, samples.VOLCANO_CONFIG, {"dialect": "yunikorn"}))
    _explain_and_schedule({"kind": "List", "items": damaged(things, random)}, config)


def workloads(random, folder):
    sim.simulate("2 x cpu=64 memory=1Ti gpu=8 gpu_model=A100", written(samples.WORKLOADS, random, folder))


def nodes(random, folder):
    description = garbled("2 x cpu=96 memory=768Gi gpu=8 gpu_model=A100 rdma=4 + 1 x A100", random)
    machines = sim.read_nodes(random.choice((description, written(samples.NODE_LISTS, random, folder))))
    Scheduler().add_nodes(machine.as_node() for machine in machines[:100])


def calls(random, _folder):
    config = {"preemption": random.choice(("priority", "reclaim", "yunikorn"))}
    plugins = random.sample(("best-fit", "fgd", "least-allocated", "balanced-allocation", "least-waste"), 1)
    scheduler = Scheduler(config, plugins, manager=random.choice((None, Listener())))
    for planned in CALLS:
        name, arguments = random.choice(CALLS) if random.random() < 0.1 else planned
        if random.random() < 0.25:
            changed = damaged(arguments, random)
            arguments = {key: changed.get(key, value) for key, value in arguments.items()}
        elif arguments and random.random() < 0.05:
            arguments = arguments | {random.choice(list(arguments)): random.choice(FOREIGN)}
        with suppress(InputError):
            getattr(scheduler, name)(**arguments)
        scheduler.audit()


ROUNDS = {
    amounts: 1000,
    commands: 60,
    configurations: 100,
    scenarios: 40,
    objects: 40,
    annotations: 60,
    workloads: 60,
    nodes: 100,
    calls: 100,
}


@pytest.mark.parametrize("attempt", ROUNDS, ids=lambda each: each.__name__)
def test_nothing_escapes_but_a_refusal(attempt, tmp_path):
    taken = 0
    for seed in range(ROUNDS[attempt] * int(os.environ.get("MOORAGE_FUZZ", "1"))):
        with suppress(InputError):
            attempt(Random(seed), tmp_path)
            taken += 1
    assert taken, "every input was refused, so little was tried"
