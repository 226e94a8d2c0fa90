"""Calibrates a rainfall-runoff model with `scipy.optimize`, on its exact gradient.

    python examples/calibrate_catchment.py

The model is plain Python, with a loop over the days and a branch for each process. Only `main`
mentions fnad. The weather is made up, and the gauge is the model's own flow with 5% of noise.
"""

import math
import time

import numpy as np
import scipy.optimize

import fnad

NAMES = "melt rate", "soil capacity", "shape", "quick recession", "slow recession"
TRUE = np.array([3.0, 180.0, 2.2, 0.30, 0.03])
BOUNDS = [(0.5, 8), (50, 500), (1, 5), (0.1, 0.8), (0.005, 0.1)]


class Catchment:
    """Water, in millimetres, in snow, soil and two stores of groundwater."""

    def __init__(self, melt_rate, capacity, shape, quick, slow):
        self.melt_rate, self.capacity, self.shape = melt_rate, capacity, shape
        self.recessions = np.array([quick, slow])
        self.snow, self.soil, self.stores = 0.0, 0.5 * capacity, np.zeros(2)

    def liquid_water(self, precipitation, temperature):
        if temperature < 0:
            self.snow += precipitation
            return 0.0
        melt = min(self.snow, self.melt_rate * temperature)
        self.snow -= melt
        return precipitation + melt

    def step(self, precipitation, temperature):
        water = self.liquid_water(precipitation, temperature)
        wetness = self.soil / self.capacity
        recharge = water * math.pow(wetness, self.shape)
        self.soil += water - recharge
        if temperature > 0:
            self.soil -= 0.15 * temperature * wetness
        if self.soil > self.capacity:
            recharge += self.soil - self.capacity
            self.soil = self.capacity
        percolation = 0.1 * self.stores[0]
        self.stores += [recharge - percolation, percolation]
        flows = self.recessions * self.stores
        self.stores -= flows
        return flows.sum()


def simulate(parameters, precipitation, temperature):
    catchment, flows = Catchment(*parameters), []
    for rain, degrees in zip(precipitation, temperature):
        flows.append(catchment.step(rain, degrees))
    return np.array(flows)


def misfit(logarithms, weather, gauged):
    flows = simulate(np.exp(logarithms), *weather)
    return np.mean((np.sqrt(flows + 0.01) - np.sqrt(gauged + 0.01)) ** 2)


def made_up_record(days, rng):
    season = -np.cos(2 * np.pi * np.arange(days) / 365)
    weather = rng.gamma(0.4, 7, days), 6 + 11 * season + rng.normal(0, 3, days)
    return weather, simulate(TRUE, *weather) * rng.lognormal(0, 0.05, days)


def main():
    data = made_up_record(20 * 365, np.random.default_rng(0))
    bounds = np.log(BOUNDS)
    guess, objective = bounds.mean(axis=1), fnad.jit(fnad.value_and_grad(misfit))
    for name, function in [("plain run", misfit), ("first call", objective), ("next", objective)]:
        start = time.perf_counter()
        function(guess, *data)
        print(f"{name:>16}: {1e3 * (time.perf_counter() - start):7.1f} ms")
    fit = scipy.optimize.minimize(objective, guess, data, jac=True, bounds=bounds)
    for name, found, true in zip(NAMES, np.exp(fit.x), TRUE):
        print(f"{name:>16}: {found:7.3f}, truly {true:g}")
    print(f"largest relative error: {np.abs(np.exp(fit.x) / TRUE - 1).max():.3f}")


if __name__ == "__main__":
    main()
