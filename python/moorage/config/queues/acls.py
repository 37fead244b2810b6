"""Access control lists: `users groups`, each a comma-separated list or `*`."""

import re

from moorage.config.model import Acl
from moorage.config.source import Value

EVERYONE = Acl(everyone=True)

# YuniKorn allows fewer characters here than in other user and group names.
_USER = re.compile(r"[a-zA-Z_][a-zA-Z0-9_@.-]*\$?")
_GROUP = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]*")


def widen(acl: Acl | None, value: Value) -> Acl | None:
    """Add the users and groups in `value` to `acl`. None means no ACL at all, unlike an ACL that admits nobody."""
    if not (text := value.text()):
        return acl
    if text.count(" ") > 1 or len(text.split()) > 2:
        raise value.error(f"{text!r} has more than one space; an ACL is 'user1,user2 group1,group2'")
    users, _, groups = text.partition(" ")
    if "*" in (users, groups, text.strip()):
        return EVERYONE
    if users.endswith(",") and groups:
        value.warn(f"{groups!r} follows a space, so it names groups; write users without spaces between them")
    acl = acl or Acl()
    return Acl(
        everyone=acl.everyone,
        users=acl.users | _names(value, users, _USER, "user"),
        groups=acl.groups | _names(value, groups, _GROUP, "group"),
    )


def _names(value: Value, text: str, valid: re.Pattern[str], kind: str) -> set[str]:
    names = set(text.split(",")) - {""}
    if invalid := sorted(name for name in names if not valid.fullmatch(name)):
        value.warn(f"ignoring {', '.join(map(repr, invalid))}, as YuniKorn does: not valid in an ACL as a {kind} name")
    return names.difference(invalid)
