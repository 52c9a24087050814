# Two workers that run checkpoints.py, and restart together after a crash, a drain or a lost node:
#   kubectl create configmap scripts --from-file=examples/tensorflow
#   kubectl apply -f examples/tensorflow/checkpoints.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany] # worker 0 writes, and all read when they start
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: resume
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {closeknit.io/job: resume}
      annotations:
        closeknit.io/restart: job
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5 # the next attempt waits for it
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/checkpoints.py]
          resources:
            requests: {cpu: 1200m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - {name: scripts, configMap: {name: scripts}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
