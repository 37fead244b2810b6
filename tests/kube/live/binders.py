"""A plugin with bind hooks, which logs its calls. The label `bind` of a pod says what `bind` does."""

import json
from contextlib import closing
from pathlib import Path

from benches.peers.control_plane import Client
from moorage import SKIP, Plugin
from moorage.kube.live.logs import log


class OwnBinder(Plugin):
    def __init__(self, access=None):
        self.access, self.refused = access, set()

    def reserve(self, ask, node, state):
        state["node"] = node.id

    def bind(self, ask, node):
        log("info", "bind", pod=ask.key)
        action = ask.tags.get("bind")
        if action in ("refuse", "raise") and ask.key not in self.refused:
            self.refused.add(ask.key)
            return "not yet" if action == "refuse" else 1 / 0
        if action == "itself" and self.access:
            port, authority, token = json.loads(Path(self.access).read_text())
            body = {"metadata": {"name": ask.data.name}, "target": {"kind": "Node", "name": node.id}}
            with closing(Client(port, Path(authority), token)) as client:
                client.request("POST", f"/api/v1/namespaces/default/pods/{ask.data.name}/binding", body)
        return None if action in ("itself", "pretend") else SKIP

    def post_bind(self, ask, node, state):
        log("info", "post_bind", pod=ask.key, node=state["node"])
