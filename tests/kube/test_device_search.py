"""The search for devices, against trying everything."""

from collections import Counter
from itertools import combinations, product
from random import Random

from moorage.kube.storage.dra.counters import Counters
from moorage.kube.storage.dra.search import Option, Problem, Rule, Supply, keep_largest_open, solve

DEVICES = range(6)


class Case:
    """Two counter sets of two counters. Devices may draw on them, be shared, or both."""

    def __init__(self, random):
        self.sets = tuple((random.randint(2, 4), random.randint(2, 6)) for _ in range(2))
        amounts = [(1, 0), (1, 1), (1, 1), (2, 2), (0, 3), (9, 1)]
        self.draws = [
            tuple((each, random.choice(amounts)) for each in random.sample(range(2), random.choice([0, 1, 1, 1, 2])))
            for _ in DEVICES
        ]
        self.capacity = {each: (random.randint(1, 3),) for each in DEVICES if random.random() < 0.3}
        used = {each for each in DEVICES if random.random() < 0.12}
        self.taken, self.with_shares = used - self.capacity.keys(), used & self.capacity.keys()
        self.rules = tuple(Rule(it, tuple(random.choices([0, 0, 1, 1, None], k=6))) for it in (False, True))
        self.requests = tuple(
            tuple(self.option(random, claim) for _ in range(random.choice([1, 1, 2])))
            for claim in random.choice([(0,), (0, 0), (0, 1), (0, 0, 1)])
        )
        counters = Counters(self.sets, self.draws)
        left = counters.left_by(used), frozenset(self.taken), frozenset(self.with_shares), tuple(self.capacity.items())
        self.problem = Problem(self.requests, self.rules, Supply(counters, *left))

    def option(self, random, claim):
        is_admin, size = random.random() < 0.1, (random.randint(1, 2),)
        listed = sorted(each for each in random.sample(DEVICES, random.randint(3, 6)) if each not in self.taken)
        candidates = tuple((each, size if each in self.capacity else ()) for each in listed)
        rules = tuple(each for each in range(2) if random.random() < 0.2)
        return Option(claim, random.randint(1, 2), candidates, is_admin, rules)

    def picks(self, solution):
        pairs = zip(self.requests, solution, strict=True)
        return [(options[index], device) for options, (index, devices) in pairs for device in devices]

    def drawing(self, picks):
        """A device that is not shared draws for each pick, and a shared one once."""
        shared = {each for _, each in picks if each in self.capacity} - self.with_shares
        return [*shared, *(each for _, each in picks if each not in self.capacity)]

    def counters_allow(self, drawing):
        for index, place in product(range(2), range(2)):
            before, now = (
                sum(amounts[place] for each in devices for drawn, amounts in self.draws[each] if drawn == index)
                for devices in (self.taken | self.with_shares, drawing)
            )
            if now and before + now > self.sets[index][place]:
                return False
        return True

    def is_valid(self, solution):
        picks = self.picks(solution)
        for (earlier, one), (later, other) in combinations(picks, 2):
            if one == other and one not in self.capacity and (not later.admin or later.claim == earlier.claim):
                return False
        for number, rule in enumerate(self.rules):
            values = [rule.values[each] for option, each in picks if number in option.rules]
            if None in values or len(set(values)) != (len(values) if rule.distinct else bool(values)):
                return False
        for device, (left,) in self.capacity.items():
            if sum(dict(option.candidates)[each][0] for option, each in picks if each == device) > left:
                return False
        return self.counters_allow(self.drawing(picks))

    def every_solution(self):
        ways = [
            [
                (index, picked)
                for index, option in enumerate(options)
                for picked in combinations(dict(option.candidates), option.wanted)
            ]
            for options in self.requests
        ]
        return [solution for solution in product(*ways) if self.is_valid(solution)]

    def still_open(self, solution):
        """How many partitions of each size could still be had, largest first; then how few are newly shared."""
        drawing, worth = self.drawing(self.picks(solution)), self.problem.supply.counters.worth
        free = (each for each in DEVICES if self.draws[each] and each not in {*drawing, *self.taken, *self.with_shares})
        sizes = Counter(worth[each] for each in free if self.counters_allow([*drawing, each]))
        return [sizes[size] for size in sorted(set(worth), reverse=True)], -len(self.capacity.keys() & drawing)


def options_of(solution):
    return [index for index, _ in solution]


def test_the_search_takes_the_first_options_that_work_and_the_devices_that_keep_most_open():
    random, seen = Random(0), Counter()
    for _ in range(600):
        case = Case(random)
        every, found = case.every_solution(), solve(case.problem)
        seen["solved"] += bool(every)
        if not every:
            assert found == "none"
            continue
        assert found in every
        assert options_of(found) == options_of(every[0])
        best, rivals = (
            keep_largest_open(case.problem, found),
            [it for it in every if options_of(it) == options_of(found)],
        )
        assert best in rivals
        assert case.still_open(best) == max(map(case.still_open, rivals))
        seen["improved"] += case.still_open(best) > case.still_open(found)
    assert 150 < seen["solved"] < 500
    assert seen["improved"] > 50
