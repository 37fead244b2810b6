"""Where the API server is, and how to prove who we are."""

from __future__ import annotations

import os
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from moorage.documents import parse_documents
from moorage.errors import InputError
from moorage.files import read_text

MAX_MIB = 16

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Credentials(NamedTuple):
    server: str
    authorization: str | None
    tls: ssl.SSLContext
    tls_files: tuple[bytes, ...]
    """What `tls` was made from. While it stays the same, open connections can be kept."""
    server_name: str | None
    proxy: str | None

    def __repr__(self) -> str:
        return f"Credentials(server={self.server!r})"


async def load_credentials(kubeconfig: Path | None) -> Credentials:
    """Those of the file's current context or, without a file, of the pod's service account. Nothing else is tried."""
    if kubeconfig is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError("not running in a pod; name the cluster with --kubeconfig FILE")
    found = Configuration()
    try:
        if kubeconfig is None:
            load_incluster_config(found, try_refresh_token=False)
        else:
            await KubeConfigLoader(_read(kubeconfig), config_base_path=str(kubeconfig.parent)).load_and_set(found)
        return _credentials(found)
    except InputError as error:
        error.file = kubeconfig
        raise
    except Exception as cause:  # The loader passes on whatever a malformed file or a credential plugin leads to.
        raise InputError(f"cannot load the credentials: {cause}", file=kubeconfig) from None


def _read(kubeconfig: Path) -> object:
    try:
        documents = parse_documents(read_text(kubeconfig, max_mib=MAX_MIB), kubeconfig)
    except InputError as error:
        if error.line is None:
            raise
        # A parser's message may quote the line, and the line may hold a token.
        raise InputError("not valid YAML or JSON text", line=error.line) from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError("not a kubeconfig: expected one mapping with clusters, users and contexts")
    return documents[0]


def _credentials(found: Configuration) -> Credentials:
    address = urlsplit(server := found.host or "")
    if not address.hostname or (
        address.scheme != "https" and not (address.scheme == "http" and address.hostname in _LOOPBACK)
    ):
        raise InputError(f"the server must be an https:// address, not {server!r}")
    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    files = tuple(Path(file).read_bytes() for file in (found.ssl_ca_cert, found.cert_file) if file)
    authorization = found.api_key.get("BearerToken", "").strip()
    if not (authorization.isascii() and authorization.isprintable()):
        raise InputError("the token must be one line of ASCII text")
    return Credentials(server, authorization or None, tls, files, found.tls_server_name, found.proxy)
