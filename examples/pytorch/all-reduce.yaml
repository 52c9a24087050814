# Three pods that run all_reduce.py under torchrun, with two processes each:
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
            - {name: PET_NPROC_PER_NODE, value: "2"} # the default is the pod's GPUs, else 1
          resources:
            requests: {cpu: 1200m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - {name: scripts, configMap: {name: pytorch-scripts}}
