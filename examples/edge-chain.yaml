# A database that must be within a 10 ms round trip of the node edge-1, and two services that must stay near the database.
# To see what would happen to them if that node were lost:
#   closeknit plan -f examples/nodes.yaml -f examples/edge-chain.yaml --fail edge-1
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
      annotations:
        closeknit.io/max-delay: node/edge-1=10ms
    spec:
      containers:
        - name: store
          image: redis
          resources:
            requests: {cpu: 500m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dashboard
spec:
  selector:
    matchLabels: {app: dashboard}
  template:
    metadata:
      labels: {app: dashboard}
      annotations:
        closeknit.io/max-delay: node/edge-3=1ms, statefulset/store=20ms
    spec:
      containers:
        - name: serve
          image: nginx
          resources:
            requests: {cpu: 250m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ingest
spec:
  selector:
    matchLabels: {app: ingest}
  template:
    metadata:
      labels: {app: ingest}
      annotations:
        closeknit.io/max-delay: statefulset/store=5ms
    spec:
      containers:
        - name: ingest
          image: nginx
          resources:
            requests: {cpu: 250m}
