# A PyTorch job of two pods that run checkpoints.py under torchrun. If one is lost, both restart and resume from the last
# checkpoint. PyTorch jobs restart as a group by default. To start it:
#   kubectl create configmap pytorch-scripts --from-file=examples/pytorch
#   kubectl apply -f examples/pytorch/checkpoints.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pytorch-checkpoints
spec:
  accessModes: [ReadWriteMany] # rank 0 writes the checkpoints, and every rank reads the last one when it starts
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch-resume
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {closeknit.io/job: pytorch-resume}
      annotations:
        closeknit.io/framework: pytorch
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5 # a restart waits until the old pods have ended
      containers:
        - name: train
          image: pytorch/pytorch
          command: [torchrun, --nproc-per-node=2, /scripts/checkpoints.py]
          resources:
            requests: {cpu: 1200m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - {name: scripts, configMap: {name: pytorch-scripts}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: pytorch-checkpoints}}
