"""A script that resolves a kubeconfig: the parsed file on standard input, what a connection needs on standard output.

It runs in a process of its own because the loader imports a generated client of 40 MiB, which is freed on exit.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader


async def _resolve(document: object, folder: str) -> dict[str, Any]:
    found = Configuration(host="")
    await KubeConfigLoader(document, config_base_path=folder).load_and_set(found)
    return {
        "server": found.host,
        "authorization": found.api_key.get("BearerToken", ""),
        "authority": found.ssl_ca_cert and Path(found.ssl_ca_cert).read_text("utf-8"),
        "identity": "\n".join(Path(file).read_text("utf-8") for file in (found.cert_file, found.key_file) if file),
        "verify": found.verify_ssl,
        "server_name": found.tls_server_name,
        "proxy": found.proxy,
    }


if __name__ == "__main__":
    try:
        answer = asyncio.run(_resolve(json.load(sys.stdin), sys.argv[1]))
    except Exception as error:  # The loader passes on whatever a malformed file or a credential plugin leads to.
        answer = {"error": str(error) or "the current context lacks its cluster or its user"}
    json.dump(answer, sys.stdout)
