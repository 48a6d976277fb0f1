"""`split` and `audit --fast` against direct runs of the four engines, and `split` on ten times the input."""

import gzip
import os
import random
import shutil
import time
from functools import partial
from pathlib import Path

from benchmarks.direct_search import ENGINES, both_ways, read_fasta, write_fasta
from benchmarks.measure import HOLDOVER, Cost, command_cost, interleaved, show_ratio
from benchmarks.split_recipe import EXAMPLES

SEQUENCES, MOST, VALID, TEST = 5000, 20_000, 10, 30


def _sample(count: int) -> dict[str, str]:
    known = list(read_fasta(gzip.decompress(Path(EXAMPLES).read_bytes()).decode()).values())
    return {f"p{n}": text for n, text in enumerate(random.Random(0).sample(known, count))}


def _split(file: Path) -> Cost:
    shutil.rmtree(output := file.with_suffix(""), ignore_errors=True)
    return command_cost(*HOLDOVER, "split", file, "-o", output, f"--valid={VALID}", f"--test={TEST}")


def growth(folder: Path, rounds: int) -> None:
    files = [write_fasta(folder / f"{count}.fasta", _sample(count)) for count in (MOST // 10, MOST)]
    costs = interleaved({file.name: partial(_split, file) for file in files}, rounds)
    show_ratio(f"split on {MOST // 10:,} sequences, against {MOST:,}", *costs.values())


def homology(folder: Path, rounds: int) -> None:
    """The audit and the direct runs search the split's held-out sequences against all the others."""
    sequences = _sample(SEQUENCES)
    whole = write_fasta(folder / "whole.fasta", sequences)

    def sides() -> tuple[dict[str, str], dict[str, str]]:
        held = read_fasta("".join((folder / f"whole/{side}.fasta").read_text() for side in ("valid", "test")))
        return {name: text for name, text in sequences.items() if name not in held}, held

    def audit() -> Cost:
        files = map(write_fasta, (folder / "rest.fasta", folder / "held.fasta"), sides())
        return command_cost(*HOLDOVER, "audit", *files, "--fast", f"--database-size={SEQUENCES}")

    def direct() -> Cost:
        (rest, held), started = sides(), time.perf_counter()
        for engine in ENGINES:
            both_ways(
                engine, held, rest, SEQUENCES, sum(map(len, sequences.values())), threads=os.cpu_count()
            )
        return Cost(time.perf_counter() - started)

    costs = interleaved({"split": partial(_split, whole), "direct": direct, "audit": audit}, rounds)
    show_ratio("split, against the engines run directly", costs["split"], costs["direct"])
    show_ratio("audit --fast, against the engines run directly", costs["audit"], costs["direct"])
