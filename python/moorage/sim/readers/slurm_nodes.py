"""Slurm's nodes, from slurm.conf or from what `scontrol show nodes` prints."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product

from moorage._core import Resources
from moorage._util.files import StrPath
from moorage._util.text import some
from moorage.errors import InputError
from moorage.sim.model import MAX_GPUS, Machine
from moorage.sim.readers import cells, shards

MAX_IN_A_LINE = 100_000

_FIRST_KEY = re.compile(r"^[ \t]*+NodeName[ \t]*+=", re.IGNORECASE | re.MULTILINE)
_PAIR = re.compile(r'(?<!\S)(\w++)(?:[ \t]++=[ \t]*+|=)(?:"([^"\n]*+)"|(\S*+))')
_GRES = re.compile(r"(gpu|shard|mps)(?::(?!\d+K?$|no_consume\b)([^:]+))?(?::no_consume)?(?::(\d{1,9})(K?))?", re.I)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_count = cells.whole(0, 1 << 40)


def recognises(text: str) -> bool:
    return _FIRST_KEY.search(text) is not None


def read_nodes(path: StrPath, text: str) -> Iterator[tuple[int, Machine]]:
    """Each node with its line. A node that is down counts too, as a trace is older than that state."""
    if included := re.findall(r"(?im)^[ \t]*+include[ \t]++(\S{1,200})", text):
        message = f"it includes {some(included, 5)}, whose nodes are not read; scontrol show nodes lists them all"
        warnings.warn(f"{path}: {message}", stacklevel=1)
    defaults: dict[str, str] = {}
    for line, own in _records(text):
        if "cputot" not in own and own.keys() & {"name", "autodetect"}:
            raise InputError("this is gres.conf, which has no CPUs or memory; give slurm.conf", file=path, line=line)
        if "cputot" not in own and own.keys() & {"arch", "cfgtres"}:
            raise InputError("this node has no CPUTot; give all that scontrol show nodes prints", file=path, line=line)
        if own["nodename"].upper() == "DEFAULT":
            defaults |= own
            continue
        try:
            if (fields := defaults | own).get("state", "").upper() != "FUTURE":
                size = _size(fields)
                yield from ((line, Machine(name, *size)) for name in _host_names(own["nodename"]))
        except InputError as error:
            raise type(error)(f"node {own['nodename']!r:.60}: {error.message}", file=path, line=line) from None


def _records(text: str) -> list[tuple[int, dict[str, str]]]:
    """In slurm.conf a node takes one line, or more with a backslash. In scontrol's output it lasts until the next."""
    is_listing = "CPUTot=" in text or "CfgTRES=" in text
    records: list[tuple[int, dict[str, str]]] = []
    is_open = False
    for number, line in enumerate(text.split("\n"), 1):
        content = (line if is_listing else line.partition("#")[0]).rstrip()
        if _FIRST_KEY.match(content):
            records.append((number, {}))
            is_open = True
        # Of two equal keys the first counts, since scontrol ends a node with free text such as its Reason.
        for key, quoted, plain in _PAIR.findall(content.removesuffix("\\")) if is_open else ():
            records[-1][1].setdefault(key.lower(), quoted or plain)
        is_open = is_open and (is_listing or content.endswith("\\"))
    return records


def _size(fields: Mapping[str, str]) -> tuple[Resources, int, str]:
    amounts = {"cpu": _number(fields, "cpuefctv") or _cpus_for_jobs(fields)}
    if mebibytes := _number(fields, "realmemory"):
        amounts["memory"] = max(mebibytes - _number(fields, "memspeclimit"), 0) << 20
    gpus, models = 0, set()
    for entry in re.sub(r"\([^()]*+\)", "", fields.get("gres", "")).split(","):
        if not (found := _GRES.fullmatch(entry)):
            if entry.lower().startswith("gpu:"):
                raise InputError(f"its Gres has {entry!r:.60}: expected gpu:COUNT or gpu:MODEL:COUNT")
            continue
        count = int(found[3] or 1) * (1024 if found[4] else 1)
        if (name := f"gres/{found[1].lower()}") in shards.RESOURCES:
            amounts[name] = amounts.get(name, 0) + count
        elif count:
            gpus += count
            models.add(found[2] or "")
    if gpus > MAX_GPUS:
        raise InputError(f"it has {gpus:,} GPUs, and the limit is {MAX_GPUS}")
    return Resources(amounts), gpus, "+".join(sorted(filter(None, models)))


def _cpus_for_jobs(fields: Mapping[str, str]) -> int:
    """A node's CPUs, less the whole cores that Slurm keeps for the system."""
    number = partial(_number, fields)
    sockets = number("sockets") or (number("boards") or 1) * (number("socketsperboard") or 1)
    cores, threads = sockets * (number("corespersocket") or 1), number("threadspercore") or 1
    cpus = number("cputot") or number("cpus") or number("procs") or cores * threads
    per_core = threads if cpus > cores else 1
    if not (kept := number("corespeccount")) and (listed := fields.get("cpuspeclist")):
        spans = [_span(text)[0] for text in listed.split(",")]
        if sum(map(len, spans)) > min(cpus, MAX_IN_A_LINE):
            raise InputError(f"its CpuSpecList names more than its {cpus:,} CPUs")
        kept = len({cpu // per_core for span in spans for cpu in span})
    return max(cpus - kept * per_core, 0)


def _number(fields: Mapping[str, str], key: str) -> int:
    """Zero if the key is missing."""
    try:
        return _count(fields[key]) if key in fields else 0
    except InputError as error:
        raise InputError(f"{key} is {fields[key]!r:.60}: {error.message}") from None


def _host_names(text: str) -> Iterator[str]:
    """The names in a list such as `gpu[01-04,09],rack[1-2]n[1-8]`."""
    if not re.fullmatch(r"(?:[^\[\]\s=]|\[[^\[\]]++\])++", text):
        raise InputError("expected names such as gpu1 or gpu[01-04,09]")
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*+\])++", text):
        texts = re.split(r"[\[\]]", pattern)
        spans = [list(map(_span, inner.split(","))) for inner in texts[1::2]]
        if math.prod(sum(len(numbers) for numbers, _ in each) for each in spans) > MAX_IN_A_LINE:
            raise InputError(f"it stands for more than the limit of {MAX_IN_A_LINE:,} nodes")
        choices = ([f"{number:0{width}}" for numbers, width in each for number in numbers] for each in spans)
        for chosen in product(*choices):
            yield "".join(before + number for before, number in zip(texts[::2], (*chosen, ""), strict=True))


def _span(text: str) -> tuple[range, int]:
    """The numbers of `01-04`, and the digits that each is written with."""
    if not (found := _RANGE.fullmatch(text)) or not (numbers := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise InputError(f"{text!r:.60} is not a number or a range such as 01-04")
    return numbers, len(found[1])
