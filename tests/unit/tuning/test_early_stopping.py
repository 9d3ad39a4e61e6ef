import pytest

from muster.tuning.early_stopping import create_stopper
from muster.tuning.series import Series
from tests.support.searches import algorithm, search_spec


def curve(*values):
    series = Series()
    for value in values:
        series.add(value)
    return series


def stopper_with(name, histories, *, succeeded=True, direction="minimize", **settings):
    spec = search_spec(direction=direction, earlyStopping=algorithm(name, **settings))
    stopper = create_stopper(spec)
    for number, values in enumerate(histories, 1):
        stopper.tell(number, curve(*values), succeeded=succeeded)
    return stopper


def stopped_at(stopper, values):
    """The step at which a new trial that reports these values is stopped."""
    stopper.tell(0, series := Series())
    for step, value in enumerate(values, 1):
        series.add(value)
        if stopper.verdict(0):
            return step
    return None


FLAT = [[level] * 10 for level in (1, 2, 90)]
FALLING = [[9, 7, 5, 3, 1, 1, 1, 1, 1, 1]] * 3


@pytest.mark.parametrize(
    ("histories", "values", "step"),
    [
        pytest.param(FLAT, [3] * 10, 4, id="the median counts, not the mean"),
        pytest.param(FLAT, [2] * 10, None, id="a tie goes on"),
        pytest.param(FLAT, [1] + [50] * 9, None, id="its best counts, not its latest"),
        pytest.param(FLAT[:2], [99] * 10, None, id="too few have succeeded"),
        pytest.param(FLAT, [None] * 10, 4, id="NaN is the worst"),
        pytest.param(FALLING, [4] * 10, 7, id="it is judged again at each step"),
        pytest.param(FALLING, [3.1] * 10, None, id="never at its last step"),
    ],
)
@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_medianstop(histories, values, step, direction, sign):
    signed = [[value and sign * value for value in each] for each in (*histories, values)]
    stopper = stopper_with("medianstop", signed[:-1], direction=direction)
    assert stopped_at(stopper, signed[-1]) == step


def test_medianstop_learns_only_from_trials_that_succeeded():
    assert stopped_at(stopper_with("medianstop", FLAT, succeeded=False), [99] * 10) is None


@pytest.mark.parametrize(
    ("values", "settings", "step"),
    [
        ([10] * 10, {}, 1),
        ([10] * 10, {"start_step": 2}, 2),
        ([6] * 10, {}, 3),
        ([6] * 10, {"reduction_factor": 2}, 4),
        ([2] * 10, {}, 9),
        ([1] * 10, {}, None),
        ([10] * 10, {"min_trials_required": 4}, None),
    ],
)
def test_asha_judges_at_rungs_against_running_trials_too(values, settings, step):
    stopper = stopper_with("asha", FALLING, succeeded=False, **{"start_step": 1, **settings})
    assert stopped_at(stopper, values) == step


def test_the_verdict_gives_its_figures():
    stopper = stopper_with("medianstop", FLAT, start_step=1)
    stopper.tell(0, curve(3.5))
    assert stopper.verdict(0).startswith(
        "its best loss by step 1 was 3.5, worse than the median of 2"
    )


def test_stored_curves_give_the_same_verdict_on_long_trials():
    histories = [[level / step for step in range(1, 3000)] for level in (1, 2, 3)]
    kept = stopper_with("medianstop", histories, start_step=500)
    rebuilt = stopper_with("medianstop", [], start_step=500)
    for number, values in enumerate(histories, 1):
        rebuilt.tell(number, Series.decode(curve(*values).encode()), succeeded=True)
    assert 500 < stopped_at(kept, [0.02] * 3000) == stopped_at(rebuilt, [0.02] * 3000) < 1000
