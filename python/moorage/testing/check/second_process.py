"""The same cases in a second process, where strings hash differently and the clock shows another time."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from moorage.testing.check.consistency import Transcript, transcript
from moorage.testing.check.runs import CheckTarget, Run
from moorage.testing.generate.shrinking import Case

# The clock's offset is not a round number, so that every field of a date changes.
_SECONDS_AHEAD = 9_156_637

RemoteRun = Callable[[CheckTarget, Case], Transcript]


@contextmanager
def second_process() -> Iterator[RemoteRun]:
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    zone = f"FAR{(time.timezone // 3600) % 24 - 12:+d}"
    environment = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path), "TZ": zone}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as child:

        def run_remotely(target: CheckTarget, case: Case) -> Transcript:
            assert child.stdin
            assert child.stdout
            pickle.dump((target, case), child.stdin)
            child.stdin.flush()
            answers: Transcript = pickle.load(child.stdout)
            return answers

        try:
            yield run_remotely
        finally:
            child.kill()


def serve() -> None:
    # What a plugin prints must not mix with the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    clock = time.time
    time.time = lambda: clock() + _SECONDS_AHEAD
    while True:
        target, case = pickle.load(sys.stdin.buffer)
        pickle.dump(transcript(Run(target, case, full_scan=True).spy.answers, 0), replies)
        replies.flush()
