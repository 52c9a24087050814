# A made-up cluster to give to `closeknit plan`, with the same nodes as `make demo`. It has two blocks, each with two
# racks of four GPU nodes, and also four edge nodes.
# To plan for a real cluster, use the output of `kubectl get nodes,pods -A -o yaml` instead.
apiVersion: v1
kind: NodeList
items:
  - metadata:
      name: cloud-a1-1
      labels:
        <<: &cloud
          kubernetes.io/role: cloud
          topology.kubernetes.io/region: central
          topology.kubernetes.io/zone: central-1
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a1
        topology.gke.io/host: host-a1-1
    status: &large
      allocatable: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "4"}
  - metadata:
      name: cloud-a1-2
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a1
        topology.gke.io/host: host-a1-2
    status: *large
  - metadata:
      name: cloud-a1-3
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a1
        topology.gke.io/host: host-a1-3
    status: *large
  - metadata:
      name: cloud-a1-4
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a1
        topology.gke.io/host: host-a1-4
    status: *large
  - metadata:
      name: cloud-a2-1
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a2
        topology.gke.io/host: host-a2-1
    status: *large
  - metadata:
      name: cloud-a2-2
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a2
        topology.gke.io/host: host-a2-2
    status: *large
  - metadata:
      name: cloud-a2-3
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a2
        topology.gke.io/host: host-a2-3
    status: *large
  - metadata:
      name: cloud-a2-4
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-a
        topology.gke.io/rack: rack-a2
        topology.gke.io/host: host-a2-4
    status: *large
  - metadata:
      name: cloud-b1-1
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b1
        topology.gke.io/host: host-b1-1
    status: *large
  - metadata:
      name: cloud-b1-2
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b1
        topology.gke.io/host: host-b1-2
    status: *large
  - metadata:
      name: cloud-b1-3
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b1
        topology.gke.io/host: host-b1-3
    status: *large
  - metadata:
      name: cloud-b1-4
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b1
        topology.gke.io/host: host-b1-4
    status: *large
  - metadata:
      name: cloud-b2-1
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b2
        topology.gke.io/host: host-b2-1
    status: *large
  - metadata:
      name: cloud-b2-2
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b2
        topology.gke.io/host: host-b2-2
    status: *large
  - metadata:
      name: cloud-b2-3
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b2
        topology.gke.io/host: host-b2-3
    status: *large
  - metadata:
      name: cloud-b2-4
      labels:
        <<: *cloud
        topology.gke.io/cluster: block-b
        topology.gke.io/rack: rack-b2
        topology.gke.io/host: host-b2-4
    status: *large
  - metadata:
      name: edge-1
      labels:
        rtt-4: edge-2  # edge-2 is a 4 ms round trip from this node. To list several nodes, join them with _.
        rtt-18: edge-3
        rtt-35: edge-4
    status: &small
      allocatable: {cpu: "2", memory: 4Gi}
  - metadata:
      name: edge-2
      labels:
        rtt-15: edge-3
        rtt-32: edge-4
    status: *small
  - metadata:
      name: edge-3
      labels:
        rtt-20: edge-4
    status: *small
  - metadata:
      name: edge-4
    status: *small
