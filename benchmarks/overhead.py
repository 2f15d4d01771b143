"""CPU time of a training loop: plain, under stock anomaly mode, and under gradblame.

Usage: python benchmarks/overhead.py [REPEATS]. The loop is timed from its first step, so the
probe's closer look at the first steps is counted. The best of the repeats is shown.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

WORKLOADS = str(Path(__file__).with_name("workloads.py"))
GRADBLAME = str(Path(sys.executable).with_name("gradblame"))


def seconds(command: list[str]) -> float:
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["seconds"]


def main(repeats: int) -> None:
    print(f"{'workload':<12} {'plain ms':>9} {'anomaly':>8} {'gradblame':>10}")
    ratios = []
    for name in ("lstm_cell", "mlp", "transformer", "convnet"):
        commands = (
            [sys.executable, WORKLOADS, name],
            [sys.executable, WORKLOADS, name, "--anomaly"],
            [GRADBLAME, "run", WORKLOADS, name],
        )
        rounds = [[seconds(command) for command in commands] for _ in range(repeats)]
        plain, anomaly, watched = map(min, zip(*rounds, strict=True))
        ratios.append((anomaly / plain, watched / plain))
        print(f"{name:<12} {plain * 1000:>9.2f} {ratios[-1][0]:>8.2f} {ratios[-1][1]:>10.2f}")
    anomaly, watched = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':<22} {anomaly:>8.2f} {watched:>10.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
