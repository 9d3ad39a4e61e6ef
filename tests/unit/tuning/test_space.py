import math
import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.tuning.space import DISTRIBUTIONS, Space
from tests.support.searches import choice, double, integer


def read(parameter):
    return Space.read([parameter]).parameters[0]


def evenly(parameter, count=3000):
    return [read(parameter).at((index + 0.5) / count) for index in range(count)]


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        (integer("n", -1, 2), "-1 0 1 2"),
        (integer("n", 50, 125, step="25"), "50 75 100 125"),
        (integer("n", 3, 12, step="4"), "3 7 11"),
        (integer("n", "1e2", "1e2"), "100"),
        (double("x", 0.1, 0.3, step="0.1"), "0.1 0.2 0.3"),
        (double("x", "1e-5", "3e-5", step="1e-5"), "0.00001 0.00002 0.00003"),
        (double("x", 0.5, 0.5), "0.5"),
        (choice("c", "1.0", "01", "1.0"), "1.0 01"),
    ],
)
def test_each_value_of_a_finite_parameter_is_equally_likely(parameter, values):
    counts = Counter(evenly(parameter))
    assert list(counts) == values.split()
    assert len(set(counts.values())) == 1
    assert read(parameter).size == len(counts)


def test_log_uniform_gives_each_decade_the_same_share():
    draws = evenly(double("x", "1e-4", "1e-1", distribution="logUniform"))
    decades = Counter(math.floor(math.log10(float(each))) for each in draws)
    assert decades == {-4: 1000, -3: 1000, -2: 1000}


@pytest.mark.parametrize(("distribution", "scale"), [("normal", float), ("logNormal", math.log)])
def test_normal_has_its_mean_mid_range_and_a_sixth_of_it_as_deviation(distribution, scale):
    draws = [scale(float(each)) for each in evenly(double("x", 1, 100, distribution=distribution))]
    assert statistics.mean(draws) == pytest.approx((scale(1) + scale(100)) / 2)
    assert statistics.stdev(draws) == pytest.approx((scale(100) - scale(1)) / 6, rel=0.02)


@given(
    distribution=st.sampled_from(DISTRIBUTIONS),
    step=st.sampled_from(["", "0.007", "0.25", "5"]),
    quantile=st.floats(0, 1),
)
def test_a_draw_is_in_range_on_a_step_and_can_be_traced_back(distribution, step, quantile):
    parameter = read(double("x", 0.01, 3, step=step, distribution=distribution))
    value = parameter.at(quantile)
    assert 0.01 <= float(value) <= 3
    if step:
        steps = (float(value) - 0.01) / float(step)
        assert steps == pytest.approx(round(steps))
    assert float(parameter.at(parameter.quantile_of(value))) == pytest.approx(float(value))


def test_a_finite_space_numbers_its_points():
    space = Space.read([choice("c", "a", "b"), integer("n", 1, 3)])
    points = ["".join(space.nth(index).values()) for index in range(space.size)]
    assert points == ["a1", "a2", "a3", "b1", "b2", "b3"]


def test_one_continuous_parameter_makes_a_space_infinite():
    assert Space.read([choice("c", "a"), double("x", 0, 1)]).size is None
