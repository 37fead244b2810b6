"""EASY backfilling in AccaSim, a public simulator of HPC dispatchers."""

import collections
import collections.abc
import json
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory


def replay(jobs: Iterable[tuple[int, int, int, int]], nodes: int, cores: int) -> tuple[float, float]:
    """AccaSim's CPU seconds and mean wait, for jobs given as arrival, run time, processors and estimate.

    It writes no output files. Call this in a process of its own, because AccaSim keeps global state.
    """
    # AccaSim 1.1.3 imports this name from where it was before Python 3.10.
    collections.Mapping = collections.abc.Mapping  # type: ignore[attr-defined]
    from accasim.base.allocator_class import FirstFit
    from accasim.base.scheduler_class import EASYBackfilling
    from accasim.base.simulator_class import Simulator

    with TemporaryDirectory() as folder:
        log, machine = Path(folder, "jobs.swf"), Path(folder, "machine.json")
        log.write_text(
            "".join(
                f"{number} {arrival} 0 {seconds} {size} -1 -1 {size} {estimate} -1 1 1 1 -1 -1 -1 -1 -1\n"
                for number, (arrival, seconds, size, estimate) in enumerate(jobs, 1)
            )
        )
        machine.write_text(json.dumps({"groups": {"node": {"core": cores}}, "resources": {"node": nodes}}))
        start = time.process_time()
        simulator = Simulator(
            str(log),
            str(machine),
            EASYBackfilling(FirstFit()),
            scheduling_output=False,
            statistics_output=False,
            show_statistics=False,
            LOG_LEVEL="ERROR",
            RESULTS_FOLDER_PATH=folder,
        )
        simulator.start_simulation()
        return time.process_time() - start, statistics.fmean(simulator.mapper.wtimes)
