"""The live driver: watch events become calls on a `Cluster`, and its decisions become API requests.

All but `recording` needs the extra `kube`.
"""

from importlib.util import find_spec

from moorage.errors import MoorageError


def require_extra() -> None:
    """Name the install command, where an import would end in a traceback."""
    for module in ("aiohttp", "kubernetes_asyncio", "prometheus_client", "uvloop"):
        if find_spec(module) is None:
            raise MoorageError(f"a live cluster needs the package {module}: pip install 'moorage[kube]'")
