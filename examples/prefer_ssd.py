"""Keep work off the system pool, and put big asks on SSD nodes.

Run this file, or try the policy on a workload: moorage simulate --plugin examples/prefer_ssd.py
"""

from moorage import Ask, Node, Plugin, Resources, Scheduler


class PreferSsd(Plugin):
    weight = 2

    def sign(self, ask: Ask) -> bool:
        """A promise: answers depend only on this value and on the node passed in."""
        return ask.resources["cpu"] >= 4

    def filter(self, ask: Ask, node: Node) -> str | None:
        if node.attributes.get("pool") == "system":
            return "reserved for system work"
        return None

    def score(self, ask: Ask, node: Node) -> float:
        big = ask.resources["cpu"] >= 4
        return 100 if big and node.attributes.get("disk") == "ssd" else 0


if __name__ == "__main__":
    scheduler = Scheduler(plugins=[PreferSsd()])
    capacity = Resources({"cpu": 8, "memory": "32Gi"})
    scheduler.add_node(id="n1", capacity=capacity, attributes={"disk": "ssd", "pool": "system"})
    scheduler.add_node(id="n2", capacity=capacity, attributes={"disk": "hdd"})
    scheduler.add_node(id="n3", capacity=capacity, attributes={"disk": "ssd"})
    scheduler.add_app(id="train", queue="root.default", user="research")
    scheduler.ask(key="trainer", app="train", resources={"cpu": 4, "memory": "8Gi"})
    scheduler.ask(key="monitor", app="train", resources={"cpu": "250m", "memory": "1Gi"})
    for decision in scheduler.schedule():
        print(decision.key, decision.node)
