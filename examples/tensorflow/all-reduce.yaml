# A TensorFlow job of a chief and two workers that run all_reduce.py. To start it:
#   kubectl create configmap scripts --from-file=examples/tensorflow
#   kubectl apply -f examples/tensorflow/all-reduce.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: all-reduce-chief
spec:
  template:
    metadata:
      labels: {closeknit.io/job: all-reduce, closeknit.io/role: chief}
      annotations:
        closeknit.io/roles: chief,worker
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/all_reduce.py]
          resources:
            requests: {cpu: 750m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - {name: scripts, configMap: {name: scripts}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: all-reduce-worker
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {closeknit.io/job: all-reduce, closeknit.io/role: worker}
      annotations:
        closeknit.io/roles: chief,worker
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/all_reduce.py]
          resources:
            requests: {cpu: 750m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - {name: scripts, configMap: {name: scripts}}
