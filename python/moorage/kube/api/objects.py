"""What all Kubernetes objects share, and the registry of the kinds that are read."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated, Any, ClassVar, NoReturn, Self, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from moorage._core import Resources
from moorage._util.memory import Memo, intern
from moorage.errors import InputError

MAX_NAME = 500
DEVICE_SHARES = "moorage/gpu"

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Timestamp = Annotated[datetime, Meta(tz=True)]
JsonText = bytes | memoryview | msgspec.Raw

_T = TypeVar("_T")
_Kind = TypeVar("_Kind", bound="type[KubeObject]")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_PLACE = re.compile(r"(?P<problem>.*?)(?: - at `\$\.?(?P<field>[^`]*)`)?", re.DOTALL)
_ONLY_TEXT = frozenset([str])
_kinds: dict[tuple[str | None, str], type[KubeObject]] = {}


class Labels(dict[str, str]):
    """Labels or annotations. They are read-only, so objects share equal ones and a plugin's signature can hold them."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[type[Labels], tuple[dict[str, str]]]:
        # The hash of a text differs between processes, so it must not be pickled.
        return Labels, (dict(self),)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("labels and annotations are read-only, since many objects share them; change a copy")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


NO_LABELS: Labels = Labels()
NOTHING: Resources = Resources()


class Model(Struct, frozen=True, rename="camel", cache_hash=True, gc=False, omit_defaults=True):
    """A part of an object, with only the fields that bear on scheduling. The others are ignored."""


class OwnerReference(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Model, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
    namespace: Annotated[str, Meta(max_length=MAX_NAME)] = ""
    uid: str = ""
    labels: Labels = NO_LABELS
    annotations: Labels = NO_LABELS
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: Timestamp | None = None
    deletion_timestamp: Timestamp | None = None

    def __post_init__(self) -> None:
        if not (self.name + self.namespace).isprintable():
            raise ValueError("the name and the namespace must be printable")
        if self.owner_references:
            force_setattr(self, "owner_references", intern(self.owner_references))


class KubeObject(Model, frozen=True, dict=True, gc=True):
    """An object of a registered kind. Two versions of one are equal if nothing that moorage reads has changed."""

    KIND: ClassVar[str]
    NAMESPACED: ClassVar[bool]
    WATCHED: ClassVar[bool]

    metadata: Metadata

    @classmethod
    def from_parsed(cls, document: Mapping[str, Any]) -> Self:
        """Raises `FieldError` if the document is malformed."""
        return convert(document, cls)

    @classmethod
    def from_json(cls, text: JsonText) -> Self:
        """Raises msgspec's own errors, also for a null. See `decode_json`."""
        found: Self = json_decoder(cls).decode(text)
        return found

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        """The namespace, or an empty string for a cluster-scoped kind."""
        return (self.metadata.namespace or "default") if self.NAMESPACED else ""

    @property
    def key(self) -> str:
        """`NAMESPACE/NAME`, or the name alone."""
        return f"{self.namespace}/{self.name}" if self.NAMESPACED else self.name


def register(group: str, kind: str, *, namespaced: bool, watched: bool = True) -> Callable[[_Kind], _Kind]:
    """A class decorator: read objects of this API group (empty for the core group) and kind into the class.

    A kind that is not `watched` matters only where moorage plays the controllers, so the live driver ignores it.
    """

    def add(model: _Kind) -> _Kind:
        model.KIND, model.NAMESPACED, model.WATCHED = kind, namespaced, watched
        _kinds[group, kind.lower()] = model
        _kinds.setdefault((None, kind.lower()), model)
        model_of.cache_clear()
        return model

    return add


def registered_kinds(*, unwatched_too: bool = False) -> dict[tuple[str, str], type[KubeObject]]:
    """Every model that the live driver watches, by its API group and kind."""
    models = ((group, model) for (group, _), model in _kinds.items() if model.WATCHED or unwatched_too)
    return {(group, model.KIND): model for group, model in models if group is not None}


@lru_cache(maxsize=256)
def model_of(kind: str, api_version: str | None) -> type[KubeObject] | None:
    """The model that a kind is read into, however the kind is capitalised."""
    return _kinds.get((api_version.rpartition("/")[0] if api_version else None, kind.lower()))


def decode(document: Mapping[str, Any]) -> KubeObject | None:
    """The object that a parsed document holds, or None if its kind does not bear on scheduling."""
    kind, version = document.get("kind"), document.get("apiVersion")
    if not kind or not isinstance(kind, str):
        raise FieldError(f"not a Kubernetes object: it has no kind, only the keys {list(document)!r:.200}")
    if (model := model_of(kind, str(version) if version else None)) is None:
        if not _KIND.fullmatch(kind):
            raise FieldError(f"{kind!r:.60} is not a kind, which has only letters, digits and hyphens", ("kind",))
        return None
    if kind != model.KIND:
        raise FieldError(f"the kind {kind!r} is spelt {model.KIND!r}", ("kind",))
    try:
        return model.from_parsed(document)
    except FieldError as error:
        error.message = f"{kind} {_name_in(document, model)}: {error.message}"
        raise


class FieldError(InputError):
    """A malformed field. `keys` is its path within the document."""

    def __init__(self, message: str, keys: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.keys = keys


def convert(data: Any, model: type[_T]) -> _T:
    """Convert parsed data to a model. As in Kubernetes, a field that is null counts as absent."""
    try:
        try:
            return msgspec.convert(data, model, dec_hook=convert_mapping)
        except msgspec.ValidationError:
            return msgspec.convert(_without_nulls(data), model, dec_hook=convert_mapping)
    except RecursionError:
        raise FieldError("it is nested too deeply") from None
    except UnicodeEncodeError as cause:
        raise FieldError(f"{cause.object!r:.60} is not valid Unicode") from None
    except msgspec.ValidationError as cause:
        problem, field = _PLACE.fullmatch(str(cause)).groups("")  # type: ignore[union-attr]
        keys = tuple(int(key) if key.isdigit() else key for key in re.findall(r"\w+", field))
        raise FieldError(f"{field}: {problem}" if field else problem, keys) from None


@cache
def json_decoder(model: type[Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(model, dec_hook=convert_mapping)


def convert_mapping(model: type, data: Any) -> Labels | Resources:
    """msgspec's hook for `Labels` and `Resources`. Equal mappings of texts are converted once, and then shared."""
    if type(data) is dict:
        key = (model, *data, *data.values())
        try:
            if (known := _mappings.get(key)) is not None:
                return known
        except TypeError:  # A value is a list or a mapping.
            return _convert_mapping(model, data)
        # A mapping with a number is not remembered, because 1 and True would share a key.
        if _ONLY_TEXT.issuperset(map(type, data.values())):
            return _mappings[key]
    return _convert_mapping(model, data)


def encode_mapping(value: object) -> object:
    """msgspec's hook for writing `Resources`."""
    if isinstance(value, Resources):
        return dict(value.items())
    raise TypeError(f"{type(value).__name__} cannot be encoded")


def _mapping_from_key(key: tuple[Any, ...]) -> Labels | Resources:
    middle = len(key) // 2 + 1
    pairs = zip(key[1:middle], key[middle:], strict=True)
    return Labels(pairs) if key[0] is Labels else _convert_mapping(key[0], dict(pairs))


_mappings = Memo(_mapping_from_key)


def _convert_mapping(model: type, data: Any) -> Labels | Resources:
    if not isinstance(data, Mapping):
        raise TypeError(f"Expected `object`, got {data!r:.60}")
    if model is Resources:
        amounts = Resources(data)
        if min(amounts.values(), default=0) < 0:
            raise ValueError(f"{min(amounts, key=amounts.__getitem__)} is negative")
        if DEVICE_SHARES in amounts:
            raise ValueError(f"the name {DEVICE_SHARES} is moorage's own")
        return amounts
    for name, value in data.items():
        if type(value) is not str and value is not None:
            raise TypeError(f"{name} must be text, so put {value!r:.60} in quotes")
    return Labels({name: value or "" for name, value in data.items()} if None in data.values() else data)


def _without_nulls(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return [_without_nulls(item) for item in data] if isinstance(data, list) else data


def _name_in(document: Mapping[str, Any], model: type[KubeObject]) -> str:
    metadata = found if isinstance(found := document.get("metadata"), Mapping) else {}
    name = metadata.get("name") or "without a name"
    shown = (
        f"{metadata.get('namespace') or 'default'}/{name}" if model.NAMESPACED and metadata.get("name") else str(name)
    )
    return shown if shown.isprintable() and len(shown) <= MAX_NAME else f"{shown!a:.{MAX_NAME}}"
