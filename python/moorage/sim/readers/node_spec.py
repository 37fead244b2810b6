"""Parse short descriptions of nodes, such as `24 x cpu=96 gpu=8` or `nodes.csv + 10 x A100 - 2 x T4`."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage._util.files import StrPath
from moorage.errors import InputError, NotFoundError, suggestion
from moorage.sim.model import Machine
from moorage.sim.readers import cells, native
from moorage.sim.readers.table import Layout

_TIMES = r"\s*[x\N{MULTIPLICATION SIGN}]\s*"
_DESCRIPTION = re.compile(rf"(\d+){_TIMES}(.+)", re.IGNORECASE)
_BETWEEN = re.compile(rf"\+(?=\s*\d+{_TIMES})|\s(?=-\s|-\d+{_TIMES})", re.IGNORECASE)
_EXAMPLE = "a count, an x and a kind of node, as in '10 x cpu=96 memory=768Gi gpu=8'"
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".yaml", ".gz")
_PER = "per."
_FIELDS = ("name", "cpu", "memory", "gpu", "gpu_model")


def split_source(source: StrPath) -> tuple[StrPath | None, list[str]]:
    """The file that `source` begins with, if any, and the descriptions after it. A removal keeps its `-`."""
    if os.path.lexists(source):
        return source, []
    text = os.fspath(source)
    # A file's name may itself have a dash between spaces.
    end = max((it.start() for it in _BETWEEN.finditer(text) if os.path.lexists(text[: it.start()].strip())), default=0)
    first, *rest = _BETWEEN.split(text[end:])
    first, rest = (text[:end] + first).strip(), [each.strip() for each in rest]
    if not first or (first.isdecimal() and not os.path.lexists(first)):
        raise InputError(f"the nodes {source!r}: expected a file, or {_EXAMPLE}")
    is_file = Path(first).suffix.lower() in _SUFFIXES or os.path.lexists(first)
    return (None, [first, *rest]) if _DESCRIPTION.fullmatch(first) and not is_file else (first, rest)


def parse_description(description: str, known: Mapping[str, Machine]) -> native.NodeGroup:
    """The nodes of one description, which may name one of the `known` nodes or their GPU model."""
    try:
        if not (match := _DESCRIPTION.fullmatch(" ".join(description.split()))):
            raise InputError(f"expected {_EXAMPLE}")
        count, kind = native.node_count(match[1]), match[2]
        return _from_fields(kind, count) if "=" in kind else native.NodeGroup(_copy_of_known(kind, known), count)
    except InputError as error:
        raise type(error)(f"the nodes {description!r:.200}: {error.message}") from None


def has_count(description: str) -> bool:
    return _DESCRIPTION.fullmatch(" ".join(description.split())) is not None


def take_away(description: str, machines: dict[str, Machine]) -> None:
    """Remove the node of `- NAME`, or for `- 3 x NAME` that node and the last others of its size or GPU model."""
    text = " ".join(description.removeprefix("-").split())
    match = None if text in machines else _DESCRIPTION.fullmatch(text)
    count, name = (int(match[1][:9]), match[2]) if match else (1, text)

    def size(machine: Machine) -> object:
        return machine.resources, machine.gpus, machine.gpu_model

    if (named := machines.get(name)) is not None:
        alike = [named, *(it for it in reversed(machines.values()) if size(it) == size(named) and it is not named)]
    elif not (alike := [each for each in reversed(machines.values()) if each.gpu_model == name]):
        hint = suggestion(name, list(itertools.islice(machines, 1000)))
        raise NotFoundError(f"the nodes {description!r:.200}: no node or GPU model before it is named {name!r}{hint}")
    if count > len(alike) or count == len(machines):
        raise InputError(f"the nodes {description!r:.200}: there are only {len(alike):,} such, and one node must stay")
    for each in alike[:count]:
        del machines[each.name]


class NodeCloner:
    """Adds copies of a node to `machines`, numbered from 1 and skipping names that are taken."""

    def __init__(self, machines: dict[str, Machine]) -> None:
        self._machines = machines
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._domains: dict[str, Iterator[int]] = {}

    def add(self, machine: Machine, count: int, per: Sequence[tuple[str, int]] = ()) -> None:
        """Each attribute of `per` gets a new value, `LEVEL-1` and so on, after so many nodes."""
        place: dict[str, str] = {}
        names = (f"{machine.name}-{number}" for number in self._numbers[machine.name])
        for index, name in zip(range(count), itertools.filterfalse(self._machines.__contains__, names), strict=False):
            if starting := [level for level, size in per if index % size == 0]:
                place |= {level: self._new_domain(level) for level in starting}
                machine = replace(machine, attributes={**(machine.attributes or {}), **place})
            self._machines[name] = replace(machine, name=name)

    def _new_domain(self, level: str) -> str:
        if level not in self._domains:
            taken = {(each.attributes or {}).get(level) for each in self._machines.values()}
            self._domains[level] = (number for number in itertools.count(1) if f"{level}-{number}" not in taken)
        return f"{level}-{next(self._domains[level])}"


def _from_fields(text: str, count: int) -> native.NodeGroup:
    fields = cells.pairs(re.sub(r",\s*(?=[^\s,=]+=)", " ", re.sub(r"\s*=\s*", "=", text)))
    fields = {name.lower() if name.lower() in _FIELDS else name: value for name, value in fields.items()}
    per = [f"{name[len(_PER) :]}={fields.pop(name)}" for name in list(fields) if name.lower().startswith(_PER)]
    others = {name: fields.pop(name) for name in list(fields) if name not in _FIELDS}
    for name in others:
        if hint := suggestion(name.lower(), [each for each in _FIELDS if each not in fields]):
            raise InputError(f"unknown field {name!r}{hint}")
    fields.setdefault("name", fields.get("gpu_model", "node").lower())
    fields["resources"] = " ".join(f"{name}={value}" for name, value in others.items())
    fields |= {"count": str(count), "per": " ".join(per)}
    group = Layout(tuple(fields), [native.NODES]).build(list(fields.values()))
    assert isinstance(group, native.NodeGroup)
    return group


def _copy_of_known(name: str, known: Mapping[str, Machine]) -> Machine:
    models = {each.gpu_model: each for each in reversed(list(known.values())) if each.gpu_model}
    if (machine := known.get(name) or models.get(name)) is None:
        hint = suggestion(name, [*models, *itertools.islice(known, 1000)]) or "; give its size, as in cpu=96 gpu=8"
        raise NotFoundError(f"no node or GPU model before it is named {name!r}{hint}")
    return replace(machine, name=f"added-{name.lower()}")
