"""Interleaved timings. The peers' environment imports this too, so it needs only the standard library."""

import gc
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".peers" / "bin"
HOLDOVER = (sys.executable, "-m", "orchestrator")


class Cost(NamedTuple):
    seconds: float
    gib: float = 0.0
    """The peak resident memory of its largest process."""


Contender = Callable[[], Cost]


def data_folder() -> Path:
    if not os.environ.get("HOLDOVER_DATA"):
        sys.exit("Set HOLDOVER_DATA to the folder that holds protein/ and text/; see docs/speed.md.")
    return Path(os.environ["HOLDOVER_DATA"]).absolute()


def command_cost(*command: object) -> Cost:
    """A whole command. A small process starts it, since a child inherits its parent's peak memory."""
    launcher = [sys.executable, "-m", "benchmarks.measure", *map(str, command)]
    done = subprocess.run(launcher, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(launcher[3:])} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def _report(seconds: float, who: int) -> None:
    print(seconds, resource.getrusage(who).ru_maxrss / 2**20, file=sys.__stdout__, flush=True)


def serve(work: Callable[[], float]) -> None:
    """In a child of `waiting`: does the work once for each line of input."""
    sys.stdout = sys.stderr
    _report(0, resource.RUSAGE_SELF)
    for _ in sys.stdin:
        seconds = work()
        gc.collect()  # Or this round's model would count in the next one's memory.
        _report(seconds, resource.RUSAGE_SELF)


@contextmanager
def waiting(python: str | Path, module: str, *arguments: object) -> Iterator[Contender]:
    """A process that has done its imports and loading, and times its own work."""
    command = [str(python), "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdin=-1, stdout=-1, text=True, bufsize=1) as child:

        def answer() -> Cost:
            return Cost(*map(float, child.stdout.readline().split() or sys.exit(f"{module} failed.")))

        def work() -> Cost:
            print(file=child.stdin)
            return answer()

        answer()
        yield work


def interleaved(contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[Cost]]:
    """Each round runs them all, and every other round goes backwards."""
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in reversed(contenders) if turn % 2 else contenders:
            costs[name].append(contenders[name]())
    return costs


def show_ratio(name: str, ours: Sequence[Cost], theirs: Sequence[Cost]) -> None:
    """Their time over ours: the median of the rounds, and their range. Memory is the first round's."""
    ratios = [other.seconds / own.seconds for own, other in zip(ours, theirs, strict=True)]
    sides = [
        f"{median(cost.seconds for cost in costs):.1f} s"
        + (f" and {costs[0].gib:.2f} GiB (at most {max(c.gib for c in costs):.2f})" if costs[0].gib else "")
        for costs in (ours, theirs)
    ]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}, {len(ratios)} rounds"
    print(f"{name}: {median(ratios):.2f}× ({spread}); {' against '.join(sides)}", flush=True)


if __name__ == "__main__":
    started = time.perf_counter()
    status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
    _report(time.perf_counter() - started, resource.RUSAGE_CHILDREN)
    sys.exit(status)
