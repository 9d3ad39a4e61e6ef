"""The same with kubeflow-katib 0.19, and a larger budget: katib_0_19.py NAMESPACE MANIFEST"""

import json
import sys
import time
from types import SimpleNamespace

from kubeflow.katib import KatibClient

client = KatibClient(namespace=sys.argv[1])
experiment = client.api_client.deserialize(SimpleNamespace(data=sys.argv[2]), "V1beta1Experiment")
name = experiment.metadata.name

client.create_experiment(experiment)
client.wait_for_experiment_condition(name, polling_interval=1)
assert client.is_experiment_created(name) and not client.is_experiment_running(name)
[first] = client.list_trials(name)

client.edit_experiment_budget(name, max_trial_count=2)
while client.get_experiment(name).status.trials < 2:
    time.sleep(0.2)
ended = client.wait_for_experiment_condition(name, polling_interval=1)
assert (ended.status.trials, ended.status.trials_succeeded) == (2, 2)
assert "Restarting" in [each.type for each in client.get_experiment_conditions(name)]
assert client.get_trial(first.metadata.name).status == first.status

best, trials = client.get_optimal_hyperparameters(name), client.get_success_trial_details(name)
[metric] = best.observation.metrics
assert float(metric.max) == max(float(trial["metrics"][0].max) for trial in trials)
client.delete_experiment(name)
parameters = {each.name: each.value for each in best.parameter_assignments}
print(json.dumps({"parameters": parameters, "accuracy": metric.max}))
