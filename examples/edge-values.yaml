# Chart values for a cluster that has both cloud nodes and edge sites:
#   helm install ... --values examples/edge-values.yaml

# Also schedule pods that have schedulerName: custom-scheduler. Manifests that were written for the Kubernetes edge
# scheduler, with delay_<anchor> labels, then work unchanged.
schedulerAliases: [custom-scheduler]

# Keep the edge nodes for pods that have a latency limit (a delay bound). Other pods that use closeknit then run only on
# nodes labelled kubernetes.io/role=cloud or node-role.kubernetes.io/cloud.
cloudOnly: true

scheduler:
  # If no node within a pod's delay bound has capacity, closeknit may move other delay-bound pods to free some.
  # The moved pods stay within their own bounds.
  allowMoves: true

# Measure the round-trip times between nodes, so that you do not have to maintain rtt- labels or a table of delays.
agent:
  enabled: true
