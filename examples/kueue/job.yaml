# Kueue keeps this Job suspended until the queue has 12 GPUs for it. closeknit then starts its pods in one rack.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued-job
  labels:
    kueue.x-k8s.io/queue-name: training # Kueue's label goes on the Job,
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        closeknit.io/job: queued-job # and closeknit's keys go on the pod template.
      annotations:
        closeknit.io/framework: pytorch
        closeknit.io/within: rack
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: pytorch/pytorch
          command: [sh, -c, printenv MASTER_ADDR && sleep 60] # your torchrun command goes here
          resources:
            limits:
              nvidia.com/gpu: 4
