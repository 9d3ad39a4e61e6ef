"""A pipeline step as it was written for kubeflow-katib 0.13: katib_0_13.py NAMESPACE MANIFEST"""

import json
import sys
import time

from kubeflow.katib import KatibClient

namespace, manifest = sys.argv[1], json.loads(sys.argv[2])
name, client = manifest["metadata"]["name"], KatibClient()

assert client.create_experiment(manifest, namespace)["metadata"]["uid"]
while not client.get_experiment(name, namespace).get("status"):
    time.sleep(0.2)
while (status := client.get_experiment_status(name, namespace)) not in ("Succeeded", "Failed"):
    time.sleep(0.2)
assert client.is_experiment_succeeded(name, namespace), client.get_experiment(name, namespace)

best = client.get_optimal_hyperparameters(name, namespace)["currentOptimalTrial"]
[trial] = client.get_success_trial_details(name, namespace)
assert trial["name"] == best["bestTrialName"]
assert [each.metadata.name for each in client.list_trials(name, namespace)] == [trial["name"]]
assert [each.metadata.name for each in client.list_experiments(namespace)] == [name]
client.delete_experiment(name, namespace)
parameters = {each["name"]: each["value"] for each in best["parameterAssignments"]}
print(json.dumps({"parameters": parameters, "accuracy": best["observation"]["metrics"][0]["max"]}))
