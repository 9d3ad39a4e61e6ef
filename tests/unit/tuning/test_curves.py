import pytest

from muster.api.sketches import Stroke, picture
from muster.tuning.curves import Curves, Origin, charts_of


def charts(*logs):
    read = {Origin("worker-0", attempt): Curves() for attempt in range(len(logs))}
    for curves, text in zip(read.values(), logs, strict=True):
        curves.feed(text)
    return {chart.name: chart for chart in charts_of(read)}


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("loss=1.5, acc = -2e-3", {"loss": 1.5, "acc": -0.002}),
        ("train/loss=1 val/loss=2 top-1=3", {"train/loss": 1, "val/loss": 2, "top-1": 3}),
        ("python train.py --lr=0.1 name=adam a==1 2=3", {}),
        ("epoch=1 step=2", {}),
        ("x" * 100_000 + "=", {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_counts_as_a_metric(line, values):
    assert {name: chart.lines[0].y[0] for name, chart in charts(line).items()} == values


@pytest.mark.parametrize(
    ("log", "axis", "x"),
    [
        ("epoch=0 step=10 a=1\nepoch=0 step=20 a=2", "step", [10, 20]),
        ("epoch=3 a=1\nepoch=4 a=2", "epoch", [3, 4]),
        ("epoch=0 step=9 a=1\nepoch=1 step=0 a=2", "report", [1, 2]),
        ("step=5 a=1\na=2", "report", [1, 2]),
        ("step=5 a=1\nstep=inf a=2", "report", [1, 2]),
    ],
)
def test_the_axis_is_a_step_that_grows(log, axis, x):
    chart = charts(log)["a"]
    assert (chart.axis, chart.lines[0].x) == (axis, x)


def test_a_long_curve_keeps_its_ends_and_its_spikes():
    values = {1: 5, 12_345: 99, 23_456: -99, 30_000: 4}
    [line] = charts("\n".join(f"a={values.get(n, n % 10)}" for n in range(1, 30_001)))["a"].lines
    assert len(line.x) < 810
    assert values.items() <= dict(zip(line.x, line.y, strict=True)).items()


def test_a_value_that_is_no_number_is_told_and_not_drawn():
    chart = charts("step=1 a=1\nstep=2 a=2\nstep=3 a=NaN\nstep=4 a=1e999")["a"]
    assert (chart.lines[0].y, chart.last) == ([1, 2], "inf")
    assert chart.warning == "worker-0 reported nan at step 3"


def test_curves_come_before_constants_and_know_their_attempts():
    found = charts("size=4\na=1\na=2", "a=3")
    assert list(found) == ["a", "size"]
    assert [line.is_past for line in found["a"].lines] == [True, False]


@pytest.mark.parametrize("y", [[1], [2, 2], [-1.7e308, 1.7e308], [0, 5e-324], [1, 1 + 2e-16]])
def test_any_finite_values_can_be_sketched(y):
    assert picture("a", "step", [Stroke(range(len(y)), y, "red")]).startswith('<img alt="a"')
