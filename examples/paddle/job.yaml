# Collective training: two ranks learn ten classes, though each sees only five.
# Needs: pip install paddlepaddle==3.3.1 setuptools
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddle
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: paddle
              image: paddlepaddle/paddle:3.3.1
              command: [python, -m, paddle.distributed.launch, examples/paddle/train.py]
              env:
                - {name: PADDLE_LOG_DIR, value: /tmp/paddle}
