"""Adds to an object in Kubernetes' protobuf encoding, which alone keeps every byte of its other fields.

A driver's opaque parameters are immutable as bytes. Any write in JSON reformats them, and is then refused.
"""

from moorage.kube.live.api import ApiError

PROTOBUF = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_OBJECT_FIELD = 2
_LENGTH_DELIMITED = 2


def field(number: int, *parts: str | bytes) -> bytes:
    """A field whose value is a string, or a message made of other fields."""
    value = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(value)) + value


def merged(envelope: bytes, addition: bytes) -> bytes:
    """An API server's answer with fields added to its object. A decoder merges a message that comes twice."""
    position = len(_MAGIC) if envelope.startswith(_MAGIC) else len(envelope)
    while position < len(envelope):
        tag, after_tag = _read_varint(envelope, position)
        length, start = _read_varint(envelope, after_tag)
        end = start + length
        if tag >> 3 == _OBJECT_FIELD:
            return envelope[:position] + field(_OBJECT_FIELD, envelope[start:end], addition) + envelope[end:]
        position = end
    raise ApiError("the answer is not the protobuf of a Kubernetes API server")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    return 0, len(data)
