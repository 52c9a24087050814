# The simplest job: four TensorFlow workers. The label closeknit.io/job is all that closeknit needs to gang schedule
# them, place them close together, and give each one TF_CONFIG.
apiVersion: batch/v1
kind: Job
metadata:
  name: mnist
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        closeknit.io/job: mnist
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow:latest-gpu
          command: [printenv, TF_CONFIG] # your training script goes here
          resources:
            limits:
              nvidia.com/gpu: 4
