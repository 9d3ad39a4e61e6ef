# Two ranks grow the same trees for ten classes, though each sees only five.
# Needs: pip install xgboost-cpu==3.2.0
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: xgboost
spec:
  xgbReplicaSpecs:
    Master: &replica
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: xgboost
              image: python:3.11-slim
              command: [python, examples/xgboost/train.py]
    Worker: *replica
