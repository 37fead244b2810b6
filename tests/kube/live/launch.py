"""The start of a replica's process, which is forked from a server that has already imported moorage."""

import os
from pathlib import Path

import moorage.cli.kube
import moorage.cli.main
import moorage.kube.plugins
from moorage.kube.live import (
    api,
    binder,
    cleared_room,
    credentials,
    group_status,
    loop,
    monitoring,
    service,
    standing,
    status,
    volcano_queues,
)


def launch(arguments, log, service_account, host, port, discovery_seconds):
    """Run `moorage kube` as in a pod whose API server is at `host` and `port`, with short polling intervals."""
    with Path(log).open("wb") as file:
        os.dup2(file.fileno(), 2)
    os.environ.update(KUBERNETES_SERVICE_HOST=host, KUBERNETES_SERVICE_PORT=str(port))
    credentials.SERVICE_ACCOUNT = service_account
    api.MIN_RENEW_SECONDS, api.MAX_BACKOFF_SECONDS = 0.5, 1.0
    status.PASS_SECONDS, status.REVISIT_SECONDS = 0.1, 0.5
    standing.PASS_SECONDS, standing.SECONDS_PER_PLACE = 0.5, 0.5
    binder.PLUGIN_BIND_SECONDS, cleared_room.NOMINATION_SECONDS = 1.0, 3.0
    group_status.SETTLE_SECONDS, volcano_queues.PASS_SECONDS = 0.3, 0.1
    monitoring.HANG_SECONDS = 5.0
    service.RELOAD_SECONDS = 0.1
    loop.DISCOVERY_SECONDS = discovery_seconds or loop.DISCOVERY_SECONDS
    moorage.cli.main.main(["kube", *map(str, arguments)])
