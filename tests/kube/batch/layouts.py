"""Small clusters with one gang, as Kubernetes objects and as a model that tries every layout."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations

from tests.kube import build_claims as make
from tests.kube.build import HOSTNAME, ZONE, node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Machine:
    name: str
    cpu: int
    zone: str
    disk: str
    devices: tuple
    """The model of each."""
    evictable: int
    """The cores of a pod that the gang outranks."""
    fixed: int
    """The cores of one that it does not."""

    def domain(self, key):
        return self.name if key == HOSTNAME else self.zone


@dataclass(frozen=True)
class Member:
    name: str
    cpu: int
    disk: str | None
    near: tuple | None
    """A topology key and a label. All members have the label `job`, and the first has `leader` too."""
    apart: tuple | None
    spreads: bool
    volume: str | None
    """The name of its claim, which others may share."""
    device: tuple | None
    """The name of its claim, and the model that it needs, if any."""

    def has(self, label):
        return label == "job" or self.name == "m0"


@dataclass(frozen=True)
class World:
    machines: tuple
    members: tuple
    minimum: int
    quota: int | None
    volume_key: str
    volumes: dict
    """How many free volumes each domain of `volume_key` has."""

    def without(self, *kinds):
        """The world without its `evictable` pods, its `fixed` pods or its `quota`."""
        gone = dict.fromkeys({"evictable", "fixed"}.intersection(kinds), 0)
        machines = tuple(replace(each, **gone) for each in self.machines)
        return replace(self, machines=machines, quota=None if "quota" in kinds else self.quota)

    def allows(self, members):
        used = sum(each.evictable + each.fixed for each in self.machines)
        return self.quota is None or used + sum(each.cpu for each in members) <= self.quota

    def has_layout(self):
        """Whether some members, in some order and on some nodes, each pass every filter in their turn."""
        seen = set()

        def extend(placed):
            if len(placed) == self.minimum:
                return True
            if placed in seen:
                return False
            seen.add(placed)
            waiting = [each for each in self.members if each not in dict(placed)]
            steps = ((each, on) for each in waiting for on in self.machines if self.admits(placed, each, on))
            return any(extend(placed | {step}) for step in steps)

        return extend(frozenset())

    def has_quota(self):
        return any(map(self.allows, combinations(self.members, self.minimum)))

    def admits(self, placed, member, on):
        after = [*placed, (member, on)]

        def beside(key, label):
            return any(other.has(label) and there.domain(key) == on.domain(key) for other, there in placed)

        def repels(other, there):
            return (
                other.apart and member.has(other.apart[1]) and there.domain(other.apart[0]) == on.domain(other.apart[0])
            )

        is_first = member.near and member.has(member.near[1]) and not any(it.has(member.near[1]) for it, _ in placed)
        return (
            member.disk in (None, on.disk)
            and sum(each.cpu for each, there in after if there == on) + on.evictable + on.fixed <= on.cpu
            and self.allows(each for each, _ in after)
            and (not member.near or is_first or beside(*member.near))
            and not (member.apart and beside(*member.apart))
            and not any(repels(*each) for each in placed)
            and not (member.spreads and self._skew(placed, member, on) > 1)
            and self._has_volumes(after)
            and self._has_devices(after)
        )

    def _skew(self, placed, member, on):
        """Only the nodes that match the member's selector count."""
        zones = Counter(there.zone for _, there in placed if member.disk in (None, there.disk))
        return zones[on.zone] + 1 - min(zones[it.zone] for it in self.machines if member.disk in (None, it.disk))

    def _has_volumes(self, placed):
        claims = {(each.volume, on.domain(self.volume_key)) for each, on in placed if each.volume}
        wanted = Counter(domain for _, domain in claims)
        return len(dict(claims)) == len(claims) and wanted <= Counter(self.volumes)

    def _has_devices(self, placed):
        claims = {(each.device, on) for each, on in placed if each.device}
        models = {on: [model for (_, model), there in claims if there == on] for _, on in claims}
        return len(dict(claims)) == len(claims) and all(
            len(wanted) <= len(on.devices) and Counter(filter(None, wanted)) <= Counter(on.devices)
            for on, wanted in models.items()
        )

    def config(self):
        resources = {} if self.quota is None else {"resources": {"max": {"cpu": self.quota}}}
        return {"version": 1, "preemption": "priority", "queues": [{"name": "default", **resources}]}

    def objects(self):
        yield make.thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "job", spec={"minMember": self.minimum})
        yield from (make.storage_class(), make.device_class())
        for each in self.machines:
            yield node(each.name, each.cpu, {ZONE: each.zone, "disk": each.disk})
            yield make.devices(each.name, [make.device(model=model) for model in each.devices])
            if each.evictable:
                yield pod(f"low-{each.name}", each.evictable, on=each.name, priority=0)
            if each.fixed:
                yield pod(f"high-{each.name}", each.fixed, on=each.name, priority=20)
        for domain, count in self.volumes.items():
            where = {"on" if self.volume_key == HOSTNAME else "zone": domain}
            yield from (make.volume(f"{domain}-{index}", **where) for index in range(count))
        for each in self.members:
            yield from _objects_of(each)


def _objects_of(member):
    def selecting(key, label):
        return {"topologyKey": key, "labelSelector": {"matchLabels": {label: "yes"}}}

    terms = {"podAffinity": member.near, "podAntiAffinity": member.apart}
    spec = {"affinity": {kind: {REQUIRED: [selecting(*term)]} for kind, term in terms.items() if term}}
    if member.disk:
        spec["nodeSelector"] = {"disk": member.disk}
    if member.spreads:
        spec["topologySpreadConstraints"] = [
            {**selecting(ZONE, "job"), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ]
    if member.volume:
        spec["volumes"] = make.mounting(member.volume)
        yield make.volume_claim(member.volume)
    if member.device:
        claim, model = member.device
        spec["resourceClaims"] = make.claiming(claim)
        yield make.device_claim(claim, make.request(where=model and f'{make.attribute("model")} == "{model}"'))
    labels = {label: "yes" for label in ("job", "leader") if member.has(label)}
    yield pod(member.name, member.cpu, labels={**labels, "scheduling.x-k8s.io/pod-group": "job"}, priority=10, **spec)


def draw_world(draw):
    """Each world has only a few kinds of constraint, so that about half have a layout."""
    uses = set(
        draw.sample(["disk", "near", "apart", "spreads", "volume", "device", "quota", "size"], draw.randint(1, 3))
    )

    def machine(name):
        cpu = draw.choice((2, 4, 4, 6))
        evictable = draw.choice((0, 0, 2, cpu))
        fixed = draw.choice((0, 0, 0, min(1, cpu - evictable)))
        devices = tuple(draw.choices("xy", k=draw.randint(0, 3))) if "device" in uses else ()
        return Machine(name, cpu, draw.choice("ab"), draw.choice(("fast", "slow")), devices, evictable, fixed)

    def some(kind, *values):
        return draw.choice((None, *values)) if kind in uses else None

    def member(name):
        return Member(
            name,
            draw.choice((1, 2, 3, 4)) if "size" in uses else size,
            some("disk", "fast", None, "slow"),
            some("near", (ZONE, "job"), (ZONE, "job"), (ZONE, "leader"), (HOSTNAME, "leader"), (HOSTNAME, "job")),
            some("apart", (HOSTNAME, "job"), (HOSTNAME, "job"), (ZONE, "job"), (ZONE, "leader")),
            bool(some("spreads", True, True)),
            some("volume", name, name, "shared"),
            some("device", (name, None), (name, None), (name, "x"), ("shared", None)),
        )

    def like(original, name):
        volume = name if original.volume == original.name else original.volume
        is_own = original.device and original.device[0] == original.name
        return replace(
            original, name=name, volume=volume, device=(name, original.device[1]) if is_own else original.device
        )

    size, members = draw.choice((1, 2, 2)), []
    machines = tuple(machine(f"n{index}") for index in range(draw.randint(2, 5)))
    for index in range(draw.randint(2, 4)):
        members.append(like(members[-1], f"m{index}") if members and draw.random() < 0.4 else member(f"m{index}"))
    key = draw.choice((HOSTNAME, HOSTNAME, ZONE))
    volumes = {each.domain(key): draw.randint(0, 2) for each in machines if "volume" in uses}
    used = sum(each.evictable + each.fixed for each in machines)
    quota = max(used, draw.randint(3, used + 8)) if "quota" in uses else None
    minimum = max(2, len(members) - draw.choice((0, 0, 1)))
    return World(machines, tuple(members), minimum, quota, key, volumes)
