"""Draw the ratios that compare.py has measured.

python benchmarks/compare.py --json ratios.json
python benchmarks/chart.py ratios.json docs/speed.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(source, destination):
    ratios = json.loads(Path(source).read_text())["ratios"]
    names = sorted(ratios, key=lambda name: (ratios[name]["group"] != "eager", ratios[name]["run"]))
    values = [ratios[name]["run"] for name in names]
    colours = ["#8c6bb1" if ratios[name]["group"] == "eager" else "#2b7bba" for name in names]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 0.26 * len(names) + 0.9), layout="constrained")
    bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(0.5, min(values) / 1.5), 1.6 * max(values)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times faster than JAX (blue), or than PyTorch and autograd (purple)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(destination, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
