# ParameterServerStrategy. The PS and the Workers never exit: the job ends when the Chief does.
# Needs: pip install tensorflow-cpu==2.21.0 && pip install --no-deps tf-keras==2.21.0
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: parameter-server
spec:
  tfReplicaSpecs:
    Chief: &replica
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: tensorflow
              image: tensorflow/tensorflow:2.21.0
              command: [python, examples/tensorflow/parameter_server.py]
              env:
                - {name: TF_USE_LEGACY_KERAS, value: "1"}
                - {name: NO_GCE_CHECK, value: "true"}
    PS: *replica
    Worker:
      <<: *replica
      replicas: 2
