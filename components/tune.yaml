# A Kubeflow Pipelines v1 component. Put your own image of muster in `image`: see docs/pipelines.md.
name: Katib - Launch Experiment
description: Runs an Experiment and returns its best trial.
inputs:
  - {name: Experiment Name, type: String, default: "", description: Replaces the manifest's}
  - {name: Experiment Namespace, type: String, default: "", description: Replaces the step's own}
  - {name: Experiment Spec, type: JsonObject, description: An Experiment or its spec}
  - {name: Experiment Timeout Minutes, type: Integer, default: "1440", description: When to give up}
  - {name: Delete Finished Experiment, type: Bool, default: "True", description: Else it is kept}
  - {name: Cluster Configuration Secret, type: String, default: "", description: Names a cluster}
outputs:
  - {name: Best Parameter Set, type: JsonObject, description: Holds currentOptimalTrial}
implementation:
  container:
    image: localhost/muster:unset
    command: [muster, step, tune]
    args: [
      --experiment-name, {inputValue: Experiment Name},
      --experiment-namespace, {inputValue: Experiment Namespace},
      --experiment-spec, {inputValue: Experiment Spec},
      --experiment-timeout-minutes, {inputValue: Experiment Timeout Minutes},
      --delete-after-done, {inputValue: Delete Finished Experiment},
      --cluster-configuration-secret, {inputValue: Cluster Configuration Secret},
      --output-file, {outputPath: Best Parameter Set},
    ]
