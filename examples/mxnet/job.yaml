# dist_sync: two workers learn ten classes through one server.
# Needs: pip install mxnet==1.9.1 numpy==1.23.5
apiVersion: kubeflow.org/v1
kind: MXJob
metadata:
  name: mxnet
spec:
  jobMode: MXTrain
  mxReplicaSpecs:
    Scheduler: &replica
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mxnet
              image: mxnet/python:1.9.1_cpu_py3
              command: [python, examples/mxnet/train.py]
    Server: *replica
    Worker:
      <<: *replica
      replicas: 2
