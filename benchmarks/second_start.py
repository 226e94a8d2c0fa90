"""Time the first calls of `workloads.py` in a process with an empty disk cache, and in the next.

python second_start.py [options of compare.py]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
WORKER = [sys.executable, Path(__file__).with_name("compare.py"), "--worker", "fnad"]


def first_calls(cache, options):
    command = [*WORKER, "--seconds", "0", *options]
    lines = subprocess.check_output(command, env=os.environ | {"FNAD_CACHE_DIR": cache})
    rows = map(json.loads, lines.splitlines())
    return {row["name"]: row["first"] for row in rows if not row["name"].startswith("eager")}


def main(options):
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([first_calls(cache, options) for _ in range(2)])
    shares = []
    for name in rounds[0][0]:
        cold, warm = (min(times[name] for times in process) for process in zip(*rounds))
        shares.append(warm / cold)
        print(f"{name:20} {cold * 1e3:6.0f} ms, then {warm * 1e3:6.0f} ms: {shares[-1]:.2f}")
    print(f"geometric mean: {statistics.geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
