"""Workloads and described clusters with a topology, and the spread in results."""

import pytest

from moorage import InputError, sim
from moorage.sim.result import Spread

NODES = "8 x cpu=1 per.rack=2 per.block=4"
HEADER = "name,cpu,members,arrival,duration,topology,preferred_topology,slice_size,slice_topology\n"


def workload(tmp_path, *rows, header=HEADER):
    path = tmp_path / "jobs.csv"
    path.write_text(header + "\n".join(rows))
    return path


def test_each_group_of_nodes_starts_new_domains(tmp_path):
    path = workload(tmp_path, "a,1,3,rack=2", header="name,cpu,count,per\n")
    machines = sim.read_nodes(f"{path} + 2 x cpu=1 per.rack=4")
    assert [each.attributes["rack"] for each in machines] == ["rack-1", "rack-1", "rack-2", "rack-3", "rack-3"]


@pytest.mark.parametrize("config", [None, {"topology": ["block", "rack"]}, {"dialect": "yunikorn"}])
def test_gangs_keep_to_their_levels_and_the_result_says_how_far_they_spread(tmp_path, config):
    rows = ("pair,1,2,0,10,rack", "four,1,4,0,10,block,rack,2,rack", "wide,1,3,0,10,block", "huge,1,3,0,10,rack")
    rows = [row + "," * (8 - row.count(",")) for row in rows]
    result = sim.simulate(NODES, workload(tmp_path, *rows), config=config)
    assert {job.name: job.start for job in result.jobs} == {"pair": 0, "four": 0, "wide": 10, "huge": None}
    assert result.spread == {"block": Spread(3, 3, 1, 1), "rack": Spread(3, 1, 1.667, 2), "node": Spread(3, 0, 3, 4)}


def test_without_a_topology_there_is_no_spread(tmp_path):
    assert sim.simulate(NODES, workload(tmp_path, "pair,1,2,0,10,,,,")).spread == {}


def test_half_a_slice_is_refused(tmp_path):
    with pytest.raises(InputError, match="give both, or neither"):
        sim.simulate(NODES, workload(tmp_path, "four,1,4,0,10,,,2,"))


def test_a_misspelt_level_is_refused(tmp_path):
    with pytest.raises(InputError, match="no node has that attribute; did you mean 'rack'"):
        sim.simulate(NODES, workload(tmp_path, "four,1,4,0,10,,Rack,,"))
