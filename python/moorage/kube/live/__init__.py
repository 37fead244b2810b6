"""`moorage kube`, the scheduler of a live cluster. It needs the extra `kube`. How a pod gets its Binding:

1. `service` wins the Lease and starts a `loop.SchedulingLoop`, which runs one `informer.Informer` for each kind.
2. The informer sees the pod. The loop applies it to the `Cluster`, where it becomes a pending ask of the engine.
3. The loop runs a cycle, in slices. The engine picks a node and assumes the pod there: its room is taken at once.
4. `binder` has `prebind` write the pod's volume and device claims, then POSTs the Binding through `writer`.
5. The watch reports the pod with its node, which confirms the assumption. If the API server refuses the Binding,
   the binder frees the room and the pod backs off. While a pod has no node, `status` writes the reason to it.

All of that happens in one thread. A second one renews the Lease and serves `monitoring`: see `threads`.
"""

from moorage.extras import require


def require_extra(*more: str) -> None:
    """Name the install command, where an import would end in a traceback."""
    require("kube", "a live cluster", "aiohttp", "kubernetes_asyncio", "prometheus_client", *more)
