"""Short habits of NumPy users. Each is a function of a float64 array of shape (4, 3)."""

import numpy as np
from scipy import special

WAVENUMBERS = np.fft.fftfreq(4)[:, None]


def distances(x):
    return np.sqrt(((x[:, None] - x) ** 2).sum(-1))


def diagonal_filled_after_the_root(x):
    r = distances(x)
    np.fill_diagonal(r, np.inf)
    return 1 / r


def self_forces_zeroed_in_a_loop(x):
    forces = (x[:, None] - x) / distances(x)[..., None] ** 3
    for i in range(len(x)):
        forces[i, i] = 0
    return forces


def only_distinct_pairs_read(x):
    return (distances(x) ** -6)[np.triu_indices(len(x), 1)]


def mean_mode_zeroed_after_the_division(x):
    potential = np.fft.fft(x, axis=0) / WAVENUMBERS**2
    potential[0] = 0
    return np.fft.ifft(potential, axis=0).real


def limit_written_over_the_singularity(x):
    y = x[0] * np.sin(x[1] * WAVENUMBERS) / (x[1] * WAVENUMBERS)
    y[0] = x[0]
    return y


def python_complex_on_the_left(x):
    a, b = x[0, :2]
    return abs(1j * a + (1 + 2j) / b) + ((1j - a) * (1j + b)).real


def bounce_off_the_floor(x):
    x = x.copy()
    below = x[:, 0] < 0
    x[below, 1] *= -1
    x[below, :1] = -x[below, :1] + x[below, 2, None]
    return x


def scalar_or_sequence(x):
    def count(value):
        try:
            return len(value)
        except TypeError:
            return 1

    return x * sum(count(v) + 10 * hasattr(v, "__len__") for v in (x, x[0, 0], x.sum()))


def legendre_series(x):
    return x[:, 0] @ special.eval_legendre(np.arange(4)[:, None], np.tanh(x[0]))


IDIOMS = [
    diagonal_filled_after_the_root,
    self_forces_zeroed_in_a_loop,
    only_distinct_pairs_read,
    mean_mode_zeroed_after_the_division,
    limit_written_over_the_singularity,
    python_complex_on_the_left,
    bounce_off_the_floor,
    scalar_or_sequence,
    legendre_series,
]
