# A TensorFlow job of two workers that run checkpoints.py. After a crash, a drain or a lost node, both restart and resume
# from the last checkpoint, as docs/walkthrough.md shows. To start it:
#   kubectl create configmap scripts --from-file=examples/tensorflow
#   kubectl apply -f examples/tensorflow/checkpoints.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany] # worker 0 writes the checkpoints, and every worker reads the last one when it starts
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
      terminationGracePeriodSeconds: 5 # a restart waits until the old pods have ended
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
