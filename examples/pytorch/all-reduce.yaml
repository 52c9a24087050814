# A PyTorch job of three pods that run all_reduce.py under torchrun, with two processes each. To start it:
#   kubectl create configmap pytorch-scripts --from-file=examples/pytorch
#   kubectl apply -f examples/pytorch/all-reduce.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch-all-reduce
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels: {closeknit.io/job: pytorch-all-reduce}
      annotations:
        closeknit.io/framework: pytorch
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: pytorch/pytorch
          command: [torchrun, /scripts/all_reduce.py]
          env:
            - {name: PET_NPROC_PER_NODE, value: "2"} # by default one process for each GPU, or 1 with no GPUs
          resources:
            requests: {cpu: 1200m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - {name: scripts, configMap: {name: pytorch-scripts}}
