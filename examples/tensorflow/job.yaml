# MultiWorkerMirroredStrategy: two workers that each see five of ten classes.
# Needs: pip install tensorflow-cpu==2.21.0 && pip install --no-deps tf-keras==2.21.0
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: multi-worker
spec:
  successPolicy: AllWorkers
  tfReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: tensorflow
              image: tensorflow/tensorflow:2.21.0
              command: [python, examples/tensorflow/multi_worker.py]
              env:
                - {name: TF_USE_LEGACY_KERAS, value: "1"}
                - {name: NO_GCE_CHECK, value: "true"}
