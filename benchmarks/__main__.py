"""Holdover against the tools that it replaces, on this machine's CPUs. Run it on a quiet machine."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

# Each is a function of its module. Imports come late, since a child inherits this process's peak memory.
MODULES = {
    **dict.fromkeys(["meltome", "stability", "pythia", "smollm", "freeze"], "training"),
    "scoring": "scoring",
    **dict.fromkeys(["homology", "growth"], "homology"),
    "soup": "merging",
    **dict.fromkeys(["planning", "reading", "overhead"], "studies"),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(MODULES)}")
parser.add_argument("--rounds", type=int, default=3)
given = parser.parse_args()
if unknown := set(given.names) - set(MODULES):
    parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(MODULES)}")
for name in given.names or MODULES:
    with tempfile.TemporaryDirectory() as folder:
        getattr(import_module(f"benchmarks.{MODULES[name]}"), name)(Path(folder), given.rounds)
