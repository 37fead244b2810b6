"""How long a pod says that it will run."""

import re
from functools import lru_cache

from moorage.config.queues.properties import span
from moorage.kube.api.kinds import Pod

DURATION = "moorage/duration"

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]*)?")
_LONGEST_SECONDS = 1e9


def duration_of(pod: Pod) -> float | None:
    """The pod's estimate in seconds: its annotation if that can be read, and otherwise its `activeDeadlineSeconds`."""
    text = pod.metadata.annotations.get(DURATION)
    return pod.spec.active_deadline_seconds if text is None or (seconds := _seconds(text)) is None else seconds


def duration_fault(pod: Pod) -> str | None:
    """Why the pod's annotation cannot be read, or None if it is valid or absent."""
    if (text := pod.metadata.annotations.get(DURATION)) is None or _seconds(text) is not None:
        return None
    return f"its annotation {DURATION} is {text!r:.60}: expected up to 10^9 seconds, as in 5400, 90m or 1h30m"


@lru_cache(maxsize=1024)
def _seconds(text: str) -> float | None:
    text = text.strip()
    seconds = float(text) if _NUMBER.fullmatch(text) else span(text)
    return None if seconds is None or seconds > _LONGEST_SECONDS else seconds
