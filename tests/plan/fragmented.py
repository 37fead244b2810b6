"""Small random clusters with scattered room, and the least that must move in them, found by brute force."""

from dataclasses import dataclass
from itertools import combinations
from random import Random

from moorage import Scheduler

GPUS, CPU = 8, 32


@dataclass(frozen=True)
class Work:
    name: str
    gpus: int
    cpu: int
    members: int = 1
    nodes: tuple[int, ...] = ()
    is_protected: bool = False


@dataclass(frozen=True)
class Case:
    nodes: int
    running: tuple[Work, ...]
    waiting: Work

    def fits(self, moved):
        """Whether the waiting job and the moved ones can all be placed around the rest."""
        room = [[GPUS, CPU] for _ in range(self.nodes)]
        for work in set(self.running) - set(moved):
            for node in work.nodes:
                room[node][0] -= work.gpus
                room[node][1] -= work.cpu
        members = [(work.gpus, work.cpu) for work in (self.waiting, *moved) for _ in range(work.members)]
        return _packs(sorted(members, reverse=True), [tuple(each) for each in room])

    def least_gpus(self):
        """The fewest GPUs whose move off one node lets the waiting job start, or None."""
        sets = set()
        for node in range(self.nodes):
            jobs = [work for work in self.running if node in work.nodes and not work.is_protected]
            sets |= {each for size in range(len(jobs) + 1) for each in combinations(jobs, size)}
        return next((gpus_of(each) for each in sorted(sets, key=gpus_of) if self.fits(each)), None)


def gpus_of(jobs):
    return sum(work.gpus * work.members for work in jobs)


def _packs(members, room):
    if not members or sum(gpus for gpus, _ in members) > sum(gpus for gpus, _ in room):
        return not members
    (gpus, cpu), rest = members[0], members[1:]
    places = {free: index for index, free in enumerate(room) if free[0] >= gpus and free[1] >= cpu}
    return any(_packs(rest, [*room[:i], (g - gpus, c - cpu), *room[i + 1 :]]) for (g, c), i in places.items())


def draw(seed):
    """A case in which the waiting job does not fit, although enough GPUs are nearly always free."""
    random = Random(seed)
    while True:
        nodes = random.randint(2, 5)
        room, running = [[GPUS, CPU] for _ in range(nodes)], []
        for number in range(random.randint(nodes, 3 * nodes)):
            gpus, cpu = random.choice((0, 1, 1, 1, 2, 2, 3, 4, 5)), random.choice((1, 2, 4, 4, 8, 12))
            places = []
            for _ in range(random.choice((1, 1, 1, 1, 2, 3))):
                if fitting := [node for node, free in enumerate(room) if free[0] >= gpus and free[1] >= cpu]:
                    places.append(node := random.choice(fitting))
                    room[node] = [room[node][0] - gpus, room[node][1] - cpu]
            if places:
                running.append(Work(f"job{number}", gpus, cpu, len(places), tuple(places), random.random() < 0.12))
        gpus, members = random.choice(((8, 1), (8, 1), (6, 1), (4, 1), (4, 2), (8, 2), (3, 3)))
        case = Case(nodes, tuple(running), Work("waiting", gpus, random.choice((4, 8, 16, 24)), members))
        has_room = sum(free for free, _ in room) >= gpus * members or random.random() < 0.05
        if has_room and not case.fits(()):
            return case


def submit(scheduler, work, nodes=()):
    scheduler.add_app(work.name, gang=work.members if work.members > 1 else None)
    for number in range(work.members):
        options = {"node": f"n{nodes[number]}"} if nodes else {}
        options |= {"gpu": work.gpus, "allow_preempt_self": not work.is_protected, "job": work.name}
        scheduler.ask(f"{work.name}/{number}", work.name, {"cpu": work.cpu}, **options)


def load(case, **options):
    scheduler = Scheduler(**options)
    for node in range(case.nodes):
        scheduler.add_node(f"n{node}", {"cpu": CPU}, devices=GPUS)
    for work in case.running:
        submit(scheduler, work, work.nodes)
    submit(scheduler, case.waiting)
    scheduler.take_decisions()
    return scheduler


def settle(scheduler, case, random):
    """Confirm releases and ask again, a job at a time and in any order. Returns the jobs that were moved."""
    by_name, moved, steps = {work.name: work for work in case.running}, [], []
    while True:
        for name in dict.fromkeys(each.app for each in scheduler.schedule() if each.needs_confirm):
            moved.append(by_name[name])
            steps.append((name, False))
        scheduler.audit()
        if not steps:
            return moved
        name, has_left = steps.pop(random.randrange(len(steps)))
        if has_left:
            submit(scheduler, by_name[name])
        else:
            for number in range(by_name[name].members):
                assert scheduler.confirm(f"{name}/{number}")
            scheduler.remove_app(name)
            steps.append((name, True))
