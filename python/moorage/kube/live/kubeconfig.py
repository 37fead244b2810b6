"""Reads the cluster and the user of a kubeconfig's current context."""

import subprocess
import sys
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from moorage._util.documents import parse_documents
from moorage._util.files import read_text
from moorage.errors import InputError

MAX_MIB = 16
PLUGIN_SECONDS = 120

# kubectl reads YAML 1.1, in which all of these are booleans.
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)
_T = TypeVar("_T")


class _Context(Struct):
    cluster: str | int = ""
    user: str | int = ""


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool | str = False
    tls_server_name: str = ""
    proxy_url: str = ""

    def __post_init__(self) -> None:
        if str(self.insecure_skip_tls_verify).lower() not in _BOOLEANS:
            raise ValueError("insecure-skip-tls-verify must be true or false")

    @property
    def verify(self) -> bool:
        return not _BOOLEANS[str(self.insecure_skip_tls_verify).lower()]


class User(Struct, rename="kebab"):
    token: str | int = ""
    token_file: str = field(default="", name="tokenFile")
    username: str | int = ""
    password: str | int = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: dict[str, Any] | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = field(default="", name="as")
    as_uid: str | int = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}

    def __post_init__(self) -> None:
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise ValueError("as-uid, as-groups and as-user-extra need `as`, the user to act as")

    @property
    def impersonation(self) -> tuple[tuple[str, str], ...]:
        """The headers that ask the API server to treat each request as another user's."""
        headers = [("Impersonate-User", self.as_user), ("Impersonate-Uid", str(self.as_uid))]
        headers += [("Impersonate-Group", group) for group in self.as_groups]
        for key, values in self.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return tuple((name, value) for name, value in headers if value)


class Kubeconfig(NamedTuple):
    cluster: Cluster
    user: User
    folder: Path
    """Where relative paths start."""
    document: dict[str, Any]

    def authority(self) -> str | None:
        return self._pem(self.cluster.certificate_authority_data, self.cluster.certificate_authority) or None

    def authenticate(self) -> tuple[str, str]:
        """The Authorization header, and the client certificate with its key. Either may be empty."""
        user = self.user
        if user.exec or user.auth_provider:
            return self._run_plugin()
        certificate = self._pem(user.client_certificate_data, user.client_certificate)
        identity = "\n".join(filter(None, [certificate, self._pem(user.client_key_data, user.client_key)]))
        if token := user.token or self._read(user.token_file):
            return f"Bearer {token}", identity
        if user.username:
            return f"Basic {b64encode(f'{user.username}:{user.password}'.encode()).decode()}", identity
        return "", identity

    def _run_plugin(self) -> tuple[str, str]:
        command = [sys.executable, "-P", str(Path(__file__).with_name("auth_plugins.py")), str(self.folder)]
        done = subprocess.run(
            command, input=msgspec.json.encode(self.document), capture_output=True, check=True, timeout=PLUGIN_SECONDS
        )
        if "error" in (answer := msgspec.json.decode(done.stdout, type=dict[str, str])):
            raise ValueError(answer["error"])
        return answer["authorization"], answer["identity"]

    def _pem(self, data: str, file: str) -> str:
        return b64decode(data).decode() if data else self._read(file)

    def _read(self, file: str) -> str:
        return read_text(self.folder / file, max_mib=MAX_MIB) if file else ""


def read_kubeconfig(path: Path) -> Kubeconfig:
    """No error quotes a value other than a name, since the file holds secrets."""
    text = read_text(path, max_mib=MAX_MIB)
    try:
        documents = parse_documents(text, path)
    except InputError as error:
        raise InputError("not valid YAML or JSON", line=error.line) from None
    if len(documents) != 1 or not isinstance(document := documents[0], dict):
        raise InputError("not a kubeconfig: expected one mapping with clusters, users and contexts")
    if (current := document.get("current-context")) in (None, ""):
        raise InputError("the file has no current-context")
    if (context := _entry(document, "context", current, _Context)) is None:
        raise InputError(f"the current-context {current!r:.100} is not among the contexts")
    if (cluster := _entry(document, "cluster", context.cluster, Cluster)) is None or not cluster.server:
        raise InputError("the current context lacks its cluster, or that lacks its server")
    return Kubeconfig(cluster, _entry(document, "user", context.user, User) or User(), path.parent, document)


def _entry(document: dict[str, Any], kind: str, name: object, model: type[_T]) -> _T | None:
    """The context, cluster or user of that name. A field that is null counts as absent."""
    entries = document.get(f"{kind}s") or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{kind}s must be a list of mappings")
    if not (found := [entry.get(kind) or {} for entry in entries if entry.get("name") == name]):
        return None
    if len(found) > 1:
        raise InputError(f"there is more than one {kind} named {name!r:.100}")
    fields = {key: it for key, it in found[0].items() if it is not None} if isinstance(found[0], dict) else found[0]
    try:
        return msgspec.convert(fields, model)
    except msgspec.ValidationError as error:
        raise InputError(f"{kind} {name!r:.100}: {error}") from None
