"""Sample a hierarchical model with the No-U-Turn Sampler, all of it plain Python under `jit`.

The model is that of the eight schools (Rubin, 1981): each tried a coaching programme, and their
effects are drawn from one normal distribution. The sampler is that of Hoffman and Gelman (2014),
with Betancourt's multinomial choice of a point.
"""

import argparse
from typing import NamedTuple

import matplotlib.figure
import numpy as np
from scipy import stats
from tqdm import trange

import fnad
from fnad import random

MEASURED = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
CHAINS, MOST_DOUBLINGS, TARGET_ACCEPTANCE, DIVERGENT_ENERGY = 4, 10, 0.9, 1000


def unpacked(position):
    """The mean, the spread and the effects. Sampling standard scores avoids a narrow funnel."""
    mean, spread = position[0], np.exp(position[1])
    return mean, spread, mean + spread * position[2:]


def log_density(position):
    mean, spread, effects = unpacked(position)
    prior = stats.norm.logpdf(mean, 0, 5) + stats.halfcauchy.logpdf(spread, 0, 5) + position[1]
    scores = stats.norm.logpdf(position[2:]).sum()
    return prior + scores + stats.norm.logpdf(MEASURED, effects, ERRORS).sum()


class Point(NamedTuple):
    """`momentum` is in units of each coordinate's scale, so the mass matrix is the identity."""

    position: np.ndarray
    momentum: np.ndarray
    density: float
    slope: np.ndarray

    @property
    def energy(self):
        return self.momentum @ self.momentum / 2 - self.density


def leapfrog(point, steps):
    momentum = point.momentum + steps / 2 * point.slope
    position = point.position + steps * momentum
    density, slope = fnad.value_and_grad(log_density)(position)
    return Point(position, momentum + steps / 2 * slope, density, slope)


def has_turned(first_momentum, last_momentum, total):
    return total @ first_momentum <= 0 or total @ last_momentum <= 0


def subtree(key, point, steps, depth, start_energy):
    """Take `2 ** depth` steps, unless they diverge or any balanced part of them turns back."""
    chosen, log_weight, total = point.position, -np.inf, np.zeros_like(point.momentum)
    # For the part of each size that is under way: its first momentum, and the total before it.
    firsts, before = np.zeros((2, MOST_DOUBLINGS, len(total)))
    accepted, taken, failed = 0.0, 0, False
    while taken < 2**depth and not failed:
        point = leapfrog(point, steps)
        change = np.nan_to_num(start_energy - point.energy, nan=-np.inf)
        log_weight = np.logaddexp(log_weight, change)
        if np.log(random.uniform(random.fold_in(key, taken))) < change - log_weight:
            chosen = point.position
        failed = change < -DIVERGENT_ENERGY
        for level in range(depth):
            size = 2 ** (level + 1)
            if taken % size == 0:
                firsts[level], before[level] = point.momentum, total
            elif (taken + 1) % size == 0:
                part = total + point.momentum - before[level]
                failed = failed or has_turned(firsts[level], point.momentum, part)
        total = total + point.momentum
        accepted, taken = accepted + np.exp(min(change, 0.0)), taken + 1
    return point, chosen, log_weight, total, accepted / taken, failed


def transition(key, position, steps):
    """The next position of one chain, and how likely its last steps were to be accepted."""
    key, draw = random.split(key)
    momentum = random.normal(draw, position.shape)
    left = right = Point(position, momentum, *fnad.value_and_grad(log_density)(position))
    energy, log_weight, total, acceptance = left.energy, 0.0, momentum, 0.0
    for depth in range(MOST_DOUBLINGS):
        key, toss, walk, pick = random.split(key, 4)
        forwards = random.bernoulli(toss)
        end, signed = (right, steps) if forwards else (left, -steps)
        end, chosen, weight, more, acceptance, failed = subtree(walk, end, signed, depth, energy)
        if failed:
            break
        if np.log(random.uniform(pick)) < weight - log_weight:
            position = chosen
        left, right = (left, end) if forwards else (end, right)
        log_weight, total = np.logaddexp(log_weight, weight), total + more
        if has_turned(left.momentum, right.momentum, total):
            break
    return position, acceptance


@fnad.jit
def advance(key, positions, steps):
    key, *keys = random.split(key, 1 + CHAINS)
    positions, acceptances = fnad.vmap(transition, (0, 0, None))(np.stack(keys), positions, steps)
    return key, positions, acceptances.mean()


def sample(key, warmup, count):
    """While it warms up, it tunes the size of a step, and once the scale of each coordinate."""
    positions = np.random.default_rng(0).uniform(-2, 2, (CHAINS, 2 + len(MEASURED)))
    log_step, scales, draws = np.log(0.1), np.ones(positions.shape[1]), []
    for i in (progress := trange(warmup + count, unit="draw")):
        key, positions, acceptance = advance(key, positions, np.exp(log_step) * scales)
        draws.append(positions)
        if i < warmup:
            log_step += (acceptance - TARGET_ACCEPTANCE) / (1 + i % (warmup // 2)) ** 0.5
        if i == warmup // 2 - 1:
            scales = np.std(draws[i // 2 :], axis=(0, 1))
        progress.set_description("warming up" if i < warmup else "sampling", refresh=False)
    return np.concatenate(draws[warmup:])


def plot(spreads, effects, path):
    figure = matplotlib.figure.Figure(figsize=(9, 3.6), layout="tight")
    schools, histogram = figure.subplots(1, 2, width_ratios=(2, 1))
    numbers = np.arange(1, 1 + len(MEASURED))
    schools.errorbar(numbers - 0.1, MEASURED, ERRORS, fmt="o", label="measured")
    schools.errorbar(numbers + 0.1, effects.mean(0), effects.std(0), fmt="o", label="posterior")
    schools.set(xlabel="school", ylabel="effect, with one standard deviation")
    schools.legend()
    histogram.hist(spreads, np.linspace(0, 20, 41), density=True, color="C1")
    histogram.set(xlabel="spread between schools", ylabel="posterior density")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10_000, help="for each chain")
    parser.add_argument("--output", default="schools.png")
    options = parser.parse_args()

    means, spreads, effects = fnad.vmap(unpacked)(sample(random.key(0), 1000, options.draws))
    plot(spreads, effects, options.output)
    print(f"drew {options.output}")
    print(f"mean effect: {means.mean():.2f} +- {means.std():.2f}")
    print(f"spread: {spreads.mean():.2f} +- {spreads.std():.2f}")


if __name__ == "__main__":
    main()
