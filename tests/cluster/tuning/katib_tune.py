"""Tune a function with kubeflow-katib 0.19: katib_tune.py NAMESPACE IMAGE"""

import sys

from kubeflow.katib import KatibClient, search


def objective(parameters):
    print(f"length={len(parameters['word']) * int(parameters['times'])}")


client = KatibClient(namespace=sys.argv[1])
client.tune(
    name="function",
    objective=objective,
    base_image=sys.argv[2],
    parameters={"word": search.categorical(["a", "$HOME `id`"]), "times": search.int(2, 2)},
    objective_metric_name="length",
    algorithm_name="grid",
    max_trial_count=2,
)
client.wait_for_experiment_condition("function", polling_interval=1)
print(client.get_optimal_hyperparameters("function").observation.metrics[0].max)
