from random import Random

import pytest

from muster.tuning.importance import importances
from muster.tuning.space import Space
from tests.support.searches import choice, double, integer

SPACE = Space.read(
    [
        double("lr", 1e-5, 1, distribution="logUniform"),
        integer("layers", 1, 8),
        choice("optimizer", "sgd", "adam"),
        choice("fixed", "only"),
    ]
)
COSTS = {
    "lr": lambda values: float(values["lr"]),
    "layers": lambda values: abs(int(values["layers"]) - 3),
    "optimizer": lambda values: float(values["optimizer"] == "sgd"),
}


def results(cost, count):
    chance = Random(0)
    points = [SPACE.at(chance.random() for _ in SPACE.names) for _ in range(count)]
    return [(point, cost(point) + 1e-9 * chance.random()) for point in points]


@pytest.mark.parametrize("name", COSTS)
def test_the_parameter_that_decides_comes_first(name):
    shares = importances(SPACE, results(COSTS[name], 60))
    assert next(iter(shares)) == name and shares[name] > 0.6
    assert sum(shares.values()) == pytest.approx(1) and "fixed" not in shares


def test_nothing_is_claimed_without_grounds():
    enough = results(COSTS["lr"], 8)
    assert importances(SPACE, enough)
    assert importances(SPACE, enough[:7]) == {}
    assert importances(SPACE, [(values, 1) for values, _ in enough]) == {}
    edited = [({**values, "optimizer": "gone"}, cost) for values, cost in enough]
    assert list(importances(SPACE, edited)) == ["lr", "layers"]
