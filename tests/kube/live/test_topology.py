"""A topology beside the real Job controller."""

from tests.kube.live.harness import NODES, until


def test_a_plain_job_starts_as_a_gang_in_one_rack(admin, start, controllers):
    def add_node(name):
        admin.node(name, cpu=1)
        admin.send("PATCH", f"{NODES}/{name}", {"metadata": {"labels": {"example.com/rack": name[0]}}})

    for name in ("a1", "a2", "b1", "b2", "c1"):
        add_node(name)
    start()
    admin.job("train", pods=3, annotations={"moorage/gang": "all", "moorage/topology": "example.com/rack"})
    until(lambda: len(admin.pods()) == 3)
    until(
        lambda: any(
            "3 members in one example.com/rack" in admin.condition(it).get("message", "") for it in admin.pods()
        )
    )
    assert not any(admin.placements().values())

    add_node("b3")
    until(lambda: all(admin.placements().values()))
    assert sorted(admin.placements().values()) == ["b1", "b2", "b3"]
