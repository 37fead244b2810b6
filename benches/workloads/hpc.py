"""A log in the Standard Workload Format, as an HPC centre has it."""

from pathlib import Path
from random import Random

NODES = 512
CORES = 32
LOAD = 0.95
_DAY = 86_400


def write_log(path: Path, jobs: int) -> None:
    """Two jobs in five take part of a node. The others take a power of two of whole nodes, up to half the machine."""
    random, shapes = Random(1), []
    for _ in range(jobs):
        if random.random() < 0.4:
            cores = random.choice((1, 2, 4, 8, 16))
        else:
            cores = CORES * 2 ** int(random.random() ** 3 * (NODES.bit_length() - 1))
        shapes.append((cores, min(_DAY, int(random.lognormvariate(7, 1.8)) + 1)))
    span = sum(cores * seconds for cores, seconds in shapes) / (NODES * CORES * LOAD)
    arrival, lines = 0.0, ["; Version: 2.2\n"]
    for number, (cores, seconds) in enumerate(shapes):
        arrival += random.expovariate(jobs / span)
        used, asked = f"{seconds} {cores} -1 -1", f"{cores} {seconds} -1"
        lines.append(f"{number + 1} {int(arrival)} 0 {used} {asked} 1 {number % 200} {number % 20} -1 1 1 -1 -1\n")
    path.write_text("".join(lines))
