"""A script that runs a kubeconfig's `exec` or `auth-provider`: the parsed file in, the user's credentials out.

It runs in a process of its own because the loader imports a large generated client, whose memory is freed on exit.
"""

import asyncio
import json
import sys
from pathlib import Path

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader


async def _resolve(document: object, folder: str) -> dict[str, str]:
    found = Configuration(host="")
    await KubeConfigLoader(document, config_base_path=folder).load_and_set(found)
    return {
        "authorization": found.api_key.get("BearerToken", ""),
        "identity": "\n".join(Path(file).read_text("utf-8") for file in (found.cert_file, found.key_file) if file),
    }


if __name__ == "__main__":
    try:
        answer = asyncio.run(_resolve(json.load(sys.stdin), sys.argv[1]))
    except Exception as error:  # The loader passes on whatever a malformed file or a credential plugin leads to.
        answer = {"error": str(error) or "the user's credential plugin has failed"}
    json.dump(answer, sys.stdout)
