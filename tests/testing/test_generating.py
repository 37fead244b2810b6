from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from moorage import InputError, Scheduler
from moorage.testing import Vocabulary, make_ask, make_context, make_node, strategies

EXAMPLES = Path(__file__).parents[2] / "examples"
quick = settings(
    max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
FPGAS = Vocabulary(
    capacity={"fpga": [4]}, requests={"fpga": [1, 2]}, attributes={"hall": ["east"]}, tags={}, devices=[None]
)


def test_a_node_is_built_with_its_work():
    running = [{"resources": {"cpu": 3}, "gpu": 0.25}, {"app": None, "tags": {"owner": "system"}}]
    node = make_node(attributes={"disk": "ssd"}, devices=2, running=running)
    assert (node.free["cpu"], node.allocated["cpu"], node.occupied["cpu"]) == (4, 3, 1)
    assert [device.free_share for device in node.devices] == [0.75, 1]
    assert (node.attributes["disk"], node.allocations[1].tags["owner"]) == ("ssd", "system")


def test_an_ask_takes_every_option_and_names_a_bad_one():
    ask = make_ask({"cpu": "250m"}, gpu=0.5, priority=3, tags={"team": "ml"})
    assert (ask.resources["cpu"], ask.gpu.share, ask.priority, ask.tags["team"]) == (0.25, 0.5, 3, "ml")
    with pytest.raises(InputError, match="priority"):
        make_ask(priorty=3)


def test_a_context_draws_from_its_seed():
    ask = make_ask()
    assert make_context(seed=1).random(ask) == make_context(seed=1).random(ask) != make_context(seed=2).random(ask)


@quick
@given(strategies.nodes(FPGAS), strategies.asks(FPGAS), strategies.resources(FPGAS))
def test_values_come_from_the_vocabulary(node, ask, resources):
    assert node == {"capacity": {"fpga": 4}, "attributes": {"hall": "east"}}
    assert make_ask(**ask).resources["fpga"] in (1, 2)
    assert resources in ({"fpga": 1}, {"fpga": 2})


@quick
@given(st.sampled_from([Vocabulary(), FPGAS]).flatmap(strategies.queue_trees), strategies.gangs())
def test_queue_trees_and_gangs_are_valid(queues, gang):
    assert len(Scheduler({"queues": queues}).queues()) > 1
    scheduler = Scheduler()
    assert [decision for call in gang for decision in call.on(scheduler)] == []
    assert len(scheduler.apps()) == 1


@quick
@given(scenario=strategies.scenarios(config=strategies.configs()))
def test_a_scenario_decides_the_same_after_it_is_saved(scenario, tmp_path_factory):
    scenario.save(path := tmp_path_factory.getbasetemp() / "drawn.yaml")
    assert scenario.load(path).run() == scenario.run()


@pytest.mark.parametrize(
    "vocabulary",
    [
        lambda: Vocabulary.from_trace(EXAMPLES / "nodes.csv", EXAMPLES / "workload.csv"),
        lambda: Vocabulary.from_cluster(EXAMPLES / "cluster.yaml"),
    ],
)
def test_a_learned_vocabulary_gives_scenarios_that_place_work(vocabulary):
    placed = []

    @quick
    @given(strategies.scenarios(vocabulary(), strategies.configs(vocabulary())))
    def run(scenario):
        placed.extend(decision for decision in scenario.run() if decision.kind == "allocation")

    run()
    assert placed


def test_a_vocabulary_holds_the_most_common_values_first():
    nodes = [{"capacity": {"cpu": cpu}, "attributes": labels} for cpu, labels in [(4, {}), (8, {"os": "x"}), (8, {})]]
    vocabulary = Vocabulary.from_examples(nodes, [{"resources": {"cpu": "500m"}}])
    assert (vocabulary.capacity, vocabulary.requests) == ({"cpu": [8, 4]}, {"cpu": [0.5]})
    assert vocabulary.attributes == {"os": [None, "x"]}


@pytest.mark.parametrize("fields", [{"attributes": {"disk": "ssd"}}, {"capacity": {"cpu": 8}}, {"gpus": []}])
def test_a_vocabulary_wants_lists(fields):
    with pytest.raises(InputError, match="must be a list"):
        Vocabulary(**fields)
