"""How much each parameter decides whether a trial is in the better half, by Optuna's PED-ANOVA."""

import warnings
from collections.abc import Mapping, Sequence

from muster.tuning.space import Choice, Parameter, Space

FEWEST_TRIALS = 8
# Optuna looks at the best tenth, which in a search of dozens is too few to be more than chance.
_GOOD_SHARE = 0.5


def position(parameter: Parameter, assignments: Mapping[str, str]) -> float | None:
    """From 0 to 1 along its range. None for a value that an edit has since taken out of it."""
    try:
        return parameter.quantile_of(assignments[parameter.name])
    except (KeyError, ValueError):
        return None


def importances(
    space: Space, results: Sequence[tuple[Mapping[str, str], float]]
) -> dict[str, float]:
    """Shares that sum to 1, the largest first, from each trial's values and cost.

    Empty if the trials are too few or too alike to tell.
    """
    varied = [each for each in space.parameters if each.size != 1]
    usable = [
        (values, cost)
        for values, cost in results
        if all(position(each, values) is not None for each in varied)
    ]
    if len(usable) < FEWEST_TRIALS or not varied or len({cost for _, cost in usable}) == 1:
        return {}

    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
    from optuna.importance import PedAnovaImportanceEvaluator

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions: dict[str, BaseDistribution] = {
        each.name: CategoricalDistribution(each.values)
        if isinstance(each, Choice)
        else FloatDistribution(0, 1)
        for each in varied
    }
    study = optuna.create_study(direction="minimize")
    for values, cost in usable:
        params = {
            each.name: values[each.name] if isinstance(each, Choice) else position(each, values)
            for each in varied
        }
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=distributions, value=cost)
        )
    with warnings.catch_warnings(action="ignore"):
        weights = PedAnovaImportanceEvaluator(target_quantile=_GOOD_SHARE).evaluate(study)
    if (total := sum(weights.values())) < 1e-9:
        return {}
    return {name: weights[name] / total for name in sorted(weights, key=lambda n: -weights[n])}
