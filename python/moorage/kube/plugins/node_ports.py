from collections.abc import Hashable

from moorage._core import Ask, Node, Program
from moorage.framework.plugin import SKIP
from moorage.kube.api.pod_info import ANY_ADDRESS, HostPort
from moorage.kube.plugins.base import ProgramPlugin


class NodePorts(ProgramPlugin):
    """Refuse nodes on which a host port of the pod is taken."""

    def sign(self, ask: Ask) -> Hashable:
        return Program.ports(ports) if (ports := ask.data.info.host_ports) else SKIP

    def sign_node(self, node: Node) -> Hashable:
        return _taken(node)

    def filter(self, ask: Ask, node: Node) -> str | None:
        if any(_clash(taken, wanted) for taken in _taken(node) for wanted in ask.data.info.host_ports):
            return "node(s) didn't have free ports for the requested pod ports"
        return None


def _taken(node: Node) -> frozenset[HostPort]:
    return frozenset(port for other in node.allocations for port in other.data.info.host_ports)


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = one.address == other.address or ANY_ADDRESS in (one.address, other.address)
    return one.port == other.port and one.protocol == other.protocol and same_address
