"""What queues, users and groups may be called."""

import re

MAX_QUEUE_DEPTH = 32
QUEUE_RULE = "a queue's name has 1 to 64 letters, digits or _ : # / @ -"
RECOVERY_QUEUE = "root.@recovery@"

QUEUE = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
QUEUE_PATH = re.compile(rf"{QUEUE.pattern}(?:\.{QUEUE.pattern})*")
USER = re.compile(r"[a-zA-Z_][a-zA-Z0-9_:#/@.-]*\$?")
GROUP = re.compile(r"[a-zA-Z_][a-zA-Z0-9_:.-]*")
# moorage's own dialect also takes numeric ids, other alphabets and the like.
ANY_USER = re.compile(r"[\w:#/@.$+=|'\\-]+")

MAX_LEVELS = 16
NODE_LEVELS = ("node", "kubernetes.io/hostname")
"""The names of a topology's last level, at which each node is a domain."""
