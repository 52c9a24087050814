# A TensorFlow job of a chief, two workers, a parameter server and an evaluator that run parameter_server.py. To start it:
#   kubectl create configmap scripts --from-file=examples/tensorflow
#   kubectl apply -f examples/tensorflow/parameter-server.yaml
# The workers and the parameter server never exit by themselves. The annotation ends-with has closeknit stop them when
# the chief has ended.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: model
spec:
  accessModes: [ReadWriteMany] # the chief writes the weights, and the evaluator reads them
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: line-chief
spec:
  template:
    metadata:
      labels: {closeknit.io/job: line, closeknit.io/role: chief}
      annotations:
        closeknit.io/roles: chief,worker,ps,evaluator
        closeknit.io/ends-with: chief
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/parameter_server.py]
          resources:
            requests: {cpu: 750m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: model, mountPath: /model}
      volumes:
        - {name: scripts, configMap: {name: scripts}}
        - {name: model, persistentVolumeClaim: {claimName: model}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: line-worker
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {closeknit.io/job: line, closeknit.io/role: worker}
      annotations:
        closeknit.io/roles: chief,worker,ps,evaluator
        closeknit.io/ends-with: chief
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/parameter_server.py]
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
  name: line-ps
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  template:
    metadata:
      labels: {closeknit.io/job: line, closeknit.io/role: ps}
      annotations:
        closeknit.io/roles: chief,worker,ps,evaluator
        closeknit.io/ends-with: chief
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/parameter_server.py]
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
  name: line-evaluator
spec:
  template:
    metadata:
      labels: {closeknit.io/job: line, closeknit.io/role: evaluator}
      annotations:
        closeknit.io/roles: chief,worker,ps,evaluator
        closeknit.io/ends-with: chief
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [python, /scripts/parameter_server.py]
          resources:
            requests: {cpu: 750m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: model, mountPath: /model}
      volumes:
        - {name: scripts, configMap: {name: scripts}}
        - {name: model, persistentVolumeClaim: {claimName: model}}
