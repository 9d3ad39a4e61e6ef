apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: text-classifier
spec:
  maxTrialCount: 1
  maxFailedTrialCount: 1
  parallelTrialCount: 1
  resumePolicy: LongRunning
  algorithm: {algorithmName: random}
  objective: {type: maximize, objectiveMetricName: accuracy}
  parameters:
    - name: batch_size
      parameterType: discrete
      feasibleSpace: {list: ["32", "48", "64"]}
    - name: learning_rate
      parameterType: double
      feasibleSpace: {min: "0.001", max: "0.005"}
  trialTemplate:
    primaryContainerName: tensorflow
    trialParameters:
      - {name: batchSize, reference: batch_size}
      - {name: learningRate, reference: learning_rate}
    trialSpec:
      apiVersion: kubeflow.org/v1
      kind: TFJob
      spec:
        tfReplicaSpecs:
          PS: &replica
            replicas: 1
            restartPolicy: Never
            template:
              spec:
                terminationGracePeriodSeconds: 1
                containers:
                  - name: tensorflow
                    image: IMAGE
                    command:
                      - PYTHON
                      - TRAINER
                      - --batch_size=${trialParameters.batchSize}
                      - --learning_rate=${trialParameters.learningRate}
                    env:
                      - {name: NO_GCE_CHECK, value: "true"}
          Worker: *replica
