"""Finds the stiffest cantilever that a given amount of material can make, and draws it.

    python examples/topology.py [--steps 80] [--output cantilever.png]

The model is plain NumPy and SciPy: it blurs the densities, assembles a sparse stiffness matrix and
solves for the displacements. Nobody derives its adjoint. Only `main` mentions fnad.
"""

import argparse

import matplotlib.figure
import numpy as np
from scipy import ndimage, optimize, sparse
from scipy.sparse.linalg import spsolve

import fnad

ROWS, COLUMNS, SHARE, POISSON = 40, 80, 0.4, 0.3


def element_stiffness():
    """Of a unit square in plane stress, by Gauss's rule. Its corners go round anticlockwise."""
    elasticity = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    total = np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        by_x, by_y = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = by_x
        strain[1, 1::2] = strain[2, ::2] = by_y
        total += strain.T @ elasticity @ strain / 4
    return total / (1 - POISSON**2)


class Cantilever:
    """Clamped along its left edge, with a load at the middle of its right one."""

    def __init__(self):
        nodes = np.arange((ROWS + 1) * (COLUMNS + 1)).reshape(ROWS + 1, COLUMNS + 1)
        corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
        freedoms = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
        self.places = np.repeat(freedoms, 8, 1).ravel(), np.tile(freedoms, 8).ravel()
        self.free = (2 * nodes[:, 1:, None] + [0, 1]).ravel()
        self.load = -1.0 * (self.free == 2 * nodes[ROWS // 2, -1] + 1)
        self.element = element_stiffness()

    def compliance(self, design):
        """The work that the load does. The cube makes grey material a poor bargain."""
        stiffness = 1e-6 + material(design).ravel() ** 3
        entries = np.outer(stiffness, self.element).ravel()
        matrix = sparse.coo_array((entries, self.places)).tocsc()
        return self.load @ spsolve(matrix[self.free][:, self.free], self.load)


def material(design):
    """Blurring rules out chequerboards, which are stiff only on the grid."""
    return ndimage.gaussian_filter(design, 1.0)


def improved(design, gradient):
    """The optimality criterion: move material to where it does most, keeping the total."""

    def at_price(log_price):
        wanted = design * np.sqrt(np.maximum(-gradient, 0) / np.exp(log_price))
        return np.clip(np.clip(wanted, design - 0.2, design + 0.2), 1e-3, 1)

    return at_price(optimize.brentq(lambda price: at_price(price).mean() - SHARE, -40, 40))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--output", default="cantilever.png")
    options = parser.parse_args()

    evaluate = fnad.jit(fnad.value_and_grad(Cantilever().compliance))
    design, history = np.full((ROWS, COLUMNS), SHARE), []
    for _ in range(options.steps):
        compliance, gradient = evaluate(design)
        design = improved(design, gradient)
        history.append(compliance)

    figure = matplotlib.figure.Figure(figsize=(8, 4), layout="tight")
    axes = figure.subplots()
    axes.imshow(material(design), cmap="gray_r", vmin=0, vmax=1, origin="lower")
    axes.set_axis_off()
    figure.savefig(options.output)
    print(f"drew {options.output}")
    print(f"times as stiff as the uniform plate: {history[0] / history[-1]:.2f}")


if __name__ == "__main__":
    main()
