"""Decodes a pod by copying an earlier replica, which is several times faster than decoding it in full.

A document is first read into a *draft*. That has the few fields in which replicas differ, decoded and checked, and all
other fields that `Pod` reads as they came. Those others, serialised, are the key under which a replica is found.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import fields, force_setattr

from moorage._util.memory import Memo
from moorage.kube.api.objects import Metadata, convert_mapping
from moorage.kube.api.specs import Container, ContainerStatus, PodCondition, PodSpec, PodStatus, without_token

if TYPE_CHECKING:
    from moorage.kube.api.kinds import Pod

# A field added to `Metadata` must be added here or to the key, and be passed on in `decode`.
_OWN_METADATA = ("name", "uid", "annotations", "creation_timestamp", "deletion_timestamp")


def _draft_type(unread: Any) -> type[Struct]:
    """It is derived from the models, so that a field added to one becomes part of the key."""

    def draft(model: type[Struct], *checked: str, **nested: Any) -> Any:
        declared: list[Any] = []
        for each in fields(model):
            kind = each.type if each.name in checked else nested.get(each.name, unread)
            default = each.default if each.name in checked else None
            declared.append((each.name, kind, msgspec.field(default=default, name=each.encode_name)))
        return msgspec.defstruct(model.__name__, declared, kw_only=True, omit_defaults=True, gc=False)

    # These parts get drafts of their own to leave out what is unread, as that differs between replicas.
    containers, statuses, conditions = (list[draft(it)] for it in (Container, ContainerStatus, PodCondition))  # type: ignore[misc]
    spec = draft(PodSpec, "node_name", "volumes", containers=containers, init_containers=containers)
    status = draft(
        PodStatus, "start_time", conditions=conditions, container_statuses=statuses, init_container_statuses=statuses
    )
    parts: list[Any] = [("metadata", draft(Metadata, *_OWN_METADATA)), ("spec", spec)]
    return msgspec.defstruct("Pod", [*parts, ("status", status, msgspec.field(default_factory=status))], gc=False)


def original_of(pod: Pod) -> Pod | None:
    """The pod that this one was copied from. They differ at most in `_OWN_METADATA`, the node and the start time."""
    return pod.__dict__.get("_original")


class ReplicaDecoder:
    """For parsed documents or, with `from_json`, for JSON text. `decode_in_full` is given what has no replica."""

    def __init__(self, decode_in_full: Callable[[Any], Pod], *, from_json: bool) -> None:
        self._decode_in_full = decode_in_full
        self._replicas: Memo[bytes, Pod] = Memo()
        self._read_draft: Callable[[Any], Any]
        if from_json:
            self._read_draft = msgspec.json.Decoder(_draft_type(msgspec.Raw), dec_hook=convert_mapping).decode
            self._serialise = msgspec.json.Encoder().encode
        else:
            self._read_draft = partial(msgspec.convert, type=_draft_type(Any), dec_hook=convert_mapping)
            self._serialise = msgspec.msgpack.Encoder().encode

    def decode(self, source: Any) -> Pod:
        try:
            draft = self._read_draft(source)
            own, spec, status = draft.metadata, draft.spec, draft.status
            node, started = spec.node_name, status.start_time
            spec.node_name, spec.volumes, status.start_time = "", without_token(spec.volumes), None
            key = self._serialise((own.namespace, own.labels, own.owner_references, spec, status))
            if (replica := self._replicas.get(key)) is not None:
                like = replica.metadata
                metadata = Metadata(
                    own.name,
                    like.namespace,
                    own.uid,
                    like.labels,
                    own.annotations,
                    like.owner_references,
                    own.creation_timestamp,
                    own.deletion_timestamp,
                )
        except (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError):
            return self._decode_in_full(source)
        if replica is None:
            return self._replicas.add(key, self._decode_in_full(source))
        # Unlike a constructor, copying derives nothing anew.
        pod, spec, status = replica.__copy__(), replica.spec.__copy__(), replica.status.__copy__()  # type: ignore[attr-defined]
        force_setattr(spec, "node_name", node)
        force_setattr(status, "start_time", started)
        force_setattr(pod, "metadata", metadata)
        force_setattr(pod, "spec", spec)
        force_setattr(pod, "status", status)
        cached = pod.__dict__
        cached.update(replica.__dict__)
        # Referring to the original keeps it in the memo for as long as any of its copies is in use.
        cached["key"], cached["_original"] = f"{cached['namespace']}/{own.name}", replica
        return pod  # type: ignore[no-any-return]
