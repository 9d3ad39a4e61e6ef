# mpirun starts a rank on each worker, over ssh.
# They learn ten classes, though each sees only five.
# Needs: apt install openmpi-bin && pip install mpi4py numpy
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mpi
              image: mpioperator/openmpi:v0.8.0
              command: [mpirun, --allow-run-as-root, -np, "2", -x, PATH, python, examples/mpi/train.py]
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mpi
              image: mpioperator/openmpi:v0.8.0
