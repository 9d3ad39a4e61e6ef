# Horovod on MPICH: two ranks learn ten classes, though each sees only five.
# Needs: micromamba create -n horovod -c conda-forge python=3.9 horovod=0.28.1 'pytorch=2.1.0=cpu*' 'numpy<2'
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: horovod
spec:
  mpiImplementation: MPICH
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mpi
              image: mpioperator/mpich:v0.8.0
              command: [mpirun, -np, "2", python, examples/horovod/train.py]
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: mpi
              image: mpioperator/mpich:v0.8.0
