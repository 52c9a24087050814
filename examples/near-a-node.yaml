# A service that must stay within a 10 ms round trip of the node edge-1. closeknit also reserves capacity for it on a
# second node within that limit, so that it can fail over if its own node is lost.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: detector
spec:
  selector:
    matchLabels:
      app: detector
  template:
    metadata:
      labels:
        app: detector
      annotations:
        closeknit.io/max-delay: node/edge-1=10ms
    spec:
      containers:
        - name: detect
          image: tensorflow/serving
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
