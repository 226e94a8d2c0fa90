"""Scatters whose answer NumPy leaves to the layout of its operands, or gets wrong."""

import numpy as np
import pytest

import fnad
from fnad.primitives.gathering import scatter
from tests.oracles import assert_same


def test_last_write_wins_with_positions_that_run_backwards_in_memory():
    positions = np.array([[1, 0], [0, 1]])[::-1, ::-1]
    got = scatter(np.zeros(2), np.array([3.0, 4.0]), positions, axes=(0,), mode="set")
    assert_same(got, np.array([3.0, 4.0]))


def test_added_part_broadcasts_over_the_rows_of_positions():
    positions = np.array([[0, 1], [1, 1], [2, 0]])
    got = scatter(np.zeros(3), np.array([1.0, 10.0]), positions, axes=(0,), mode="add")
    assert_same(got, np.array([11.0, 21.0, 1.0]))


@pytest.mark.parametrize("factors", [[2, 0, 3, 5], [0, 2, 0, 3], [0, 0, 0, 2]])
def test_multiplying_one_position_by_zeros_is_a_product(factors):
    factors = np.array(factors, float)
    scattered = lambda x: fnad.at(x[:1] * 0 + 1)[[0, -1, 0, 0]].multiply(x)[0]
    product = np.prod
    for _ in range(3):
        scattered, product = fnad.jacrev(scattered), fnad.jacrev(product)
        assert_same(scattered(factors), product(factors))
