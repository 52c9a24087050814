# Kueue keeps these pods gated until the queue has 8 GPUs for them. closeknit then starts them in one rack.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queued-set
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: queued-set
  template:
    metadata:
      labels:
        app: queued-set
        closeknit.io/job: queued-set
      annotations:
        closeknit.io/framework: pytorch
        closeknit.io/within: rack
    spec:
      containers:
        - name: serve
          image: pytorch/pytorch
          command: [sh, -c, printenv MASTER_ADDR && sleep infinity] # your server goes here
          resources:
            limits:
              nvidia.com/gpu: 4
