"""The live driver: watch events become calls on a `Cluster`, and its decisions become API requests.

Recordings can be read and replayed without the extra `kube`. The rest needs it.
"""

from moorage.extras import require


def require_extra(*more: str) -> None:
    """Name the install command, where an import would end in a traceback."""
    require("kube", "a live cluster", "aiohttp", "kubernetes_asyncio", "prometheus_client", *more)
