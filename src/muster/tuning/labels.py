"""The labels and annotations that tie trials, jobs and pods to their experiment."""

EXPERIMENT = "katib.kubeflow.org/experiment"
TRIAL = "katib.kubeflow.org/trial"

# muster sets these on a Trial.
NUMBER = "muster/trial-number"
JOB_UID = "muster/job-uid"
