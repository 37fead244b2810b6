"""Reads the cluster and the user of one context of a kubeconfig."""

from base64 import b64decode
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote

from msgspec import Meta, Struct, field

from moorage._util.documents import parse_documents
from moorage._util.files import read_text
from moorage.errors import InputError, suggestion
from moorage.kube.api.objects import FieldError, convert

MAX_MIB = 16

_T = TypeVar("_T")
_Text = Annotated[str, Meta(min_length=1)]


def _boolean(value: bool | str, name: str) -> bool:
    """kubectl reads YAML 1.1, which has more words for booleans. It refuses a quoted "true"."""
    if value is True or value in ("y", "Y", "yes", "Yes", "YES", "on", "On", "ON"):
        return True
    if str(value).lower() in ("false", "no", "n", "off"):
        return False
    raise ValueError(f"{name} must be true or false, without quotes")


def _at_most_one(**fields: object) -> None:
    if len(given := [name.replace("_", "-") for name, value in fields.items() if value]) > 1:
        raise ValueError(f"{' and '.join(given)} exclude each other")


class _Context(Struct):
    cluster: str | int = ""
    user: str | int = ""


class _Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool | str = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool | str = False
    extensions: tuple[_Extension, ...] = ()

    def __post_init__(self) -> None:
        self.insecure_skip_tls_verify = _boolean(self.insecure_skip_tls_verify, "insecure-skip-tls-verify")
        self.disable_compression = _boolean(self.disable_compression, "disable-compression")
        _at_most_one(
            certificate_authority=self.certificate_authority,
            certificate_authority_data=self.certificate_authority_data,
            insecure_skip_tls_verify=self.insecure_skip_tls_verify,
        )


class _Variable(Struct):
    name: _Text
    value: str | int = ""


class ExecPlugin(Struct, rename="camel"):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: _Text
    args: tuple[str | int, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool | str = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = "IfAvailable"

    def __post_init__(self) -> None:
        self.provide_cluster_info = _boolean(self.provide_cluster_info, "provideClusterInfo")


class AuthProvider(Struct):
    name: str
    config: dict[str, Any] = {}


class User(Struct, rename="kebab"):
    token: str | int = ""
    token_file: str = field(default="", name="tokenFile")
    username: str | int = ""
    password: str | int = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: ExecPlugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str | int = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}

    def __post_init__(self) -> None:
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise ValueError("as-uid, as-groups and as-user-extra need `as`, the user to act as")
        _at_most_one(client_certificate=self.client_certificate, client_certificate_data=self.client_certificate_data)
        _at_most_one(client_key=self.client_key, client_key_data=self.client_key_data)
        _at_most_one(token=self.token, username=self.username or self.password)
        _at_most_one(exec=self.exec, auth_provider=self.auth_provider)
        if (self.client_certificate or self.client_certificate_data) and not (self.client_key or self.client_key_data):
            raise ValueError("the client certificate needs client-key or client-key-data")

    @property
    def impersonation(self) -> tuple[tuple[str, str], ...]:
        """The headers that ask the API server to treat each request as another user's."""
        headers = [("Impersonate-User", self.as_user), ("Impersonate-Uid", str(self.as_uid))]
        headers += [("Impersonate-Group", group) for group in self.as_groups]
        for key, values in self.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return tuple((name, value) for name, value in headers if value)


class Kubeconfig(NamedTuple):
    context: str
    cluster: Cluster
    user: User
    folder: Path
    """Where relative paths start."""

    def authority(self) -> str:
        return self._pem(self.cluster.certificate_authority_data, self.cluster.certificate_authority)

    def identity(self) -> str:
        """The client certificate with its key, if there is one."""
        user = self.user
        certificate = self._pem(user.client_certificate_data, user.client_certificate)
        return certificate and f"{certificate}\n{self._pem(user.client_key_data, user.client_key)}"

    def read(self, file: str) -> str:
        return read_text(self.folder / file, max_mib=MAX_MIB)

    def _pem(self, data: str, file: str) -> str:
        return b64decode(data).decode(errors="replace") if data else file and self.read(file)


def read_kubeconfig(path: Path, context: str | None) -> Kubeconfig:
    """Of that context, or else the current one. No error quotes a value other than a name, as the file has secrets."""
    text = read_text(path, max_mib=MAX_MIB)
    try:
        documents = parse_documents(text, path)
    except InputError as error:
        raise InputError("not valid YAML or JSON", line=error.line) from None
    if len(documents) != 1 or not isinstance(document := documents[0], dict):
        raise InputError("not a kubeconfig: expected one mapping with clusters, users and contexts")
    if (name := context or document.get("current-context")) in (None, ""):
        raise InputError("the file has no current-context; name a context with --context")
    if (chosen := _entry(document, "context", name := str(name), _Context)) is None:
        hint = suggestion(name, [str(each.get("name")) for each in document.get("contexts") or ()])
        raise InputError(f"the {'' if context else 'current-'}context {name!r:.100} is not among the contexts{hint}")
    if (cluster := _entry(document, "cluster", str(chosen.cluster), Cluster)) is None or not cluster.server:
        raise InputError(f"the context {name!r:.100} lacks its cluster, or that lacks its server")
    user = _entry(document, "user", str(chosen.user), User) or User()
    return Kubeconfig(name, cluster, user, path.absolute().parent)


def _entry(document: dict[str, Any], kind: str, name: str, model: type[_T]) -> _T | None:
    """The context, cluster or user of that name."""
    entries = document.get(f"{kind}s") or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{kind}s must be a list of mappings")
    if not (found := [entry.get(kind) or {} for entry in entries if str(entry.get("name")) == name]):
        return None
    if len(found) > 1:
        raise InputError(f"there is more than one {kind} named {name!r:.100}")
    try:
        return convert(found[0], model)
    except FieldError as error:
        raise InputError(f"{kind} {name!r:.100}: {error}") from None
