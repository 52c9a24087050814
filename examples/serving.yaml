# A model server that stays within a 20 ms round trip of the node edge-3. It has the labels that Kubeflow's Arena gives
# a model server, so `closeknit serving` lists it.
# To keep a client near it, give the client the annotation closeknit.io/max-delay: serving/classifier=5ms.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: classifier-v1
  labels: &labels
    servingName: classifier
    servingVersion: v1
    servingType: tf-serving
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        closeknit.io/max-delay: node/edge-3=20ms
    spec:
      containers:
        - name: serve
          image: tensorflow/serving
          ports:
            - containerPort: 8500
            - containerPort: 8501
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: classifier-v1
  labels: &labels
    servingName: classifier
    servingVersion: v1
    servingType: tf-serving
spec:
  selector: *labels
  ports:
    - name: grpc-serving
      port: 8500
    - name: http-serving
      port: 8501
