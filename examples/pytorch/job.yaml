# Two ranks learn all ten digits, though each sees only five.
# Needs: pip install torch scikit-learn
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: digits
spec:
  pytorchReplicaSpecs:
    Master: &replica
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
              command: [python, examples/pytorch/train.py]
    Worker: *replica
