# For a cluster of cloud nodes and edge sites: helm install ... --values examples/edge-values.yaml

# Manifests that set schedulerName: custom-scheduler and delay_<anchor> labels work unchanged.
schedulerAliases: [custom-scheduler]

# Leave the edge nodes to the pods that have a delay bound. The other opted-in pods then need a node labelled
# kubernetes.io/role=cloud or node-role.kubernetes.io/cloud.
cloudOnly: true

scheduler:
  # A delay-bound pod that finds no room may have another moved, within that one's own bounds.
  allowMoves: true

# Measure round trips, so that no rtt- labels or table of delays have to be kept.
agent:
  enabled: true
