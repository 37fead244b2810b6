"""Every switch with every option, against a full scan. MOORAGE_SEEDS=5000 runs more cases."""

import os
from collections import Counter
from itertools import product

from moorage.config import Config
from tests.properties.twins import SWITCHES, Run

SEEDS = int(os.environ.get("MOORAGE_SEEDS", "120"))
MOVES = 40
GANGS = ("min_members", "roles", "topology", "preferred_topology")
OPTIONS = ("required_node", "nominated_node", "role", "duration", "budgets", "gpu", "node", "terminating", "priority")
CALLS = (
    *("withdraw", "set_overhead", "set_budget", "terminate", "refuse", "confirm", "occupy", "drain_node"),
    *("remove_node", "replace a node", "update attributes", "update capacity", "update devices", "reconfigure"),
)


def play_all(wanted):
    """Fails unless every cycle ends, passes the audit and decides as a full scan does.

    It goes on past `SEEDS` for a while if something that is `wanted` has yet to be reached.
    """
    reached, seen = set(), Counter()
    for seed in range(SEEDS + 400):
        if seed >= SEEDS and wanted <= reached:
            break
        run = Run(seed)
        try:
            run.play(MOVES)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            error.add_note(f"seed {seed}\n{run.shrunk(error)}")
            raise
        reached |= run.reached
        seen += run.seen
    return reached, seen


def test_every_switch_is_drawn():
    others = {"partitions", "dialect", "profiles", "volcano", "punctual", "priority_across", "victim_tiers"}
    assert set(Config.__struct_fields__) - others <= SWITCHES.keys()


def test_every_switch_meets_every_option_and_decides_as_a_full_scan_does():
    features = [*product(("plain", "placeholders", *GANGS), OPTIONS), ("placeholders", "placeholder"), *CALLS]
    wanted = {(name, value, feature) for name, values in SWITCHES.items() for value in values for feature in features}
    policies = product(SWITCHES["reservations"], SWITCHES["preemption"])
    options = (*OPTIONS, "allow_preempt_other")
    wanted |= {(*pair, option) for pair, option in product(policies, options)}
    reached, seen = play_all(wanted)
    assert wanted - reached == set()

    situations = (
        *("equal gangs wait", "a gang is evicted whole", "a gang loses spare members"),
        *("a gang with a topology preempts", "an ask with a static filter preempts", "a victim has a budget"),
        *("a weighted share is reclaimed", "a victim has a minimum runtime"),
    )
    assert [situation for situation in situations if seen[situation] < 5] == []
