"""Holdover's loop against Trainer, on the CPU. Each is timed over one epoch of the same rows."""

import csv
import gzip
import json
import random
import sys
from contextlib import ExitStack
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks.measure import PEERS, Cost, data_folder, interleaved, show_ratio, waiting
from trainers.models.source import locate_tokenizer

ESM, SMOLLM = "facebook/esm2_t6_8M_UR50D", "HuggingFaceTB/SmolLM2-135M"
GROUPED_TOGETHER = 50  # Trainer's length grouping sorts this many batches at a time.


def _race(
    folder: Path, rounds: int, model: str, rows: list, batch_size: int, *runners: str
) -> list[list[Cost]]:
    """A runner is a contender's module and its arguments."""
    tokens, targets = zip(*rows, strict=True)
    job = {"model": model, "tokens": tokens, "targets": None if targets[0] is None else targets}
    file = folder / "job.json"
    file.write_text(json.dumps(job | {"steps": len(rows) // batch_size, "batch_size": batch_size}))
    with ExitStack() as processes:
        contenders = {}
        for runner in runners:
            module, *arguments = runner.split()
            python = sys.executable if module == "loop" else PEERS / "python"
            process = waiting(python, f"benchmarks.contenders.{module}", file, *arguments)
            contenders[runner] = processes.enter_context(process)
        return list(interleaved(contenders, rounds).values())


def _proteins(assay: str, count: int) -> list[tuple[list[int], float]]:
    """Random rows, cut to the model's 1,022 residues, with targets of about unit size."""
    vocabulary = (locate_tokenizer(ESM) / "vocab.txt").read_bytes().decode().split()
    with gzip.open(data_folder() / "protein" / f"{assay}.csv.gz", "rt") as file:
        rows = random.Random(0).sample(list(csv.DictReader(file)), count)
    largest = max(abs(float(row["target"])) for row in rows)
    framed = (["<cls>", *row["sequence"][:1022], "<eos>"] for row in rows)
    return [
        (list(map(vocabulary.index, letters)), float(row["target"]) / largest)
        for letters, row in zip(framed, rows, strict=True)
    ]


def _windows(model: str, count: int, length: int) -> list[tuple[list[int], None]]:
    """Random tokens: which they are changes no timing."""
    size = Tokenizer.from_file(str(locate_tokenizer(model) / "tokenizer.json")).get_vocab_size()
    return [(random.Random(row).choices(range(size), k=length), None) for row in range(count)]


def meltome(folder: Path, rounds: int) -> None:
    """A tenth of the fifty batches that Trainer groups at a time, spread evenly over their lengths."""
    ordered = sorted(_proteins("meltome", 8 * GROUPED_TOGETHER), key=lambda row: -len(row[0]))
    costs = _race(folder, rounds, ESM, ordered[5::10], 8, "loop", "trainer")
    show_ratio("ESM2-8M on Meltome, against Trainer", *costs)
    rows = [row for batch in range(5, GROUPED_TOGETHER, 10) for row in ordered[8 * batch : 8 * batch + 8]]
    costs = _race(folder, rounds, ESM, rows, 8, "loop", "trainer grouped")
    show_ratio("ESM2-8M on Meltome, against Trainer with length grouping", *costs)


def stability(folder: Path, rounds: int) -> None:
    runners = "loop", "trainer", "loop sdft", "trainer sdft"
    costs = _race(folder, rounds, ESM, _proteins("stability", 192), 16, *runners)
    show_ratio("ESM2-8M on Stability, against Trainer", *costs[:2])
    show_ratio("SDFT on Stability, against a Trainer subclass", *costs[2:])


def pythia(folder: Path, rounds: int) -> None:
    model = "EleutherAI/pythia-14m"
    costs = _race(folder, rounds, model, _windows(model, 4, 2048), 2, "loop", "trainer")
    show_ratio("pythia-14m at 2,048 tokens, against Trainer", *costs)


def smollm(folder: Path, rounds: int) -> None:
    costs = _race(folder, rounds, SMOLLM, _windows(SMOLLM, 4, 2048), 2, "loop", "trainer")
    show_ratio("SmolLM2-135M at 2,048 tokens, against Trainer", *costs)


def freeze(folder: Path, rounds: int) -> None:
    costs = _race(folder, rounds, SMOLLM, _windows(SMOLLM, 4, 2048), 2, "loop freeze", "loop")
    show_ratio("SmolLM2-135M with freeze, against our unconstrained run", *costs)
