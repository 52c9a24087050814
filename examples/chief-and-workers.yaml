# A TensorFlow job of two workloads: a chief behind its own Service, and a StatefulSet of twelve workers.
# Apart from the closeknit.io lines, these are ordinary manifests. Each pod gets TF_CONFIG, so your program does not
# have to look up its peers, and needs no access to the Kubernetes API.
apiVersion: v1
kind: Namespace
metadata:
  name: tensorflow
---
apiVersion: v1
kind: Service
metadata:
  name: chief-svc
  namespace: tensorflow
spec:
  selector:
    app: chief
  ports:
    - port: 2222
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorflow-chief
  namespace: tensorflow
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: chief
  template:
    metadata:
      labels:
        app: chief
        closeknit.io/job: images
      annotations:
        closeknit.io/roles: chief,worker
        closeknit.io/service: chief-svc
    spec:
      containers:
        - name: chief
          image: tensorflow/tensorflow
          command: [sh, -c, printenv TF_CONFIG && sleep infinity] # your training script goes here
          env:
            - name: POD_TASK
              value: chief
          ports:
            - containerPort: 2222
---
apiVersion: v1
kind: Service
metadata:
  name: worker-svc
  namespace: tensorflow
spec:
  clusterIP: None
  selector:
    app: worker
  ports:
    - port: 2222
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tensorflow-worker
  namespace: tensorflow
spec:
  replicas: 12
  serviceName: worker-svc
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: worker
  template:
    metadata:
      labels:
        app: worker
        closeknit.io/job: images
      annotations:
        closeknit.io/roles: chief,worker
    spec:
      containers:
        - name: worker
          image: tensorflow/tensorflow
          command: [sh, -c, printenv TF_CONFIG && sleep infinity]
          env:
            - name: POD_TASK
              value: worker
          ports:
            - containerPort: 2222
