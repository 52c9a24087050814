# A JAX job of three pods that run all_reduce.py. To start it:
#   kubectl create configmap jax-scripts --from-file=examples/jax
#   kubectl apply -f examples/jax/all-reduce.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: jax-all-reduce
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels: {closeknit.io/job: jax-all-reduce}
      annotations:
        closeknit.io/framework: jax
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: example.com/jax # any image with Python and the packages in requirements.txt
          command: [python, /scripts/all_reduce.py]
          resources:
            requests: {cpu: 1200m, memory: 1Gi}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
      volumes:
        - {name: scripts, configMap: {name: jax-scripts}}
