# Two processes shard one batch, though each supplies only five of ten classes.
# Needs: pip install jax==0.10.2
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: jax
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: jax
              image: python:3.11-slim
              command: [python, examples/jax/train.py]
