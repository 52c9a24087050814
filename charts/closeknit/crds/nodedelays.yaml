apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodedelays.closeknit.io
spec:
  group: closeknit.io
  scope: Cluster
  names: {kind: NodeDelay, singular: nodedelay, plural: nodedelays, categories: [closeknit]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Address, type: string, jsonPath: .status.address}
        - {name: Live, type: integer, jsonPath: .status.summary.live}
        - {name: Silent, type: integer, jsonPath: .status.summary.silent}
        - {name: Nearest, type: string, jsonPath: .status.summary.nearest}
        - {name: Farthest, type: string, jsonPath: .status.summary.farthest}
        - {name: Measured, type: date, jsonPath: .status.measuredAt}
      schema:
        openAPIV3Schema:
          description: The round trips that the agent on the node of this name has measured. It outlives the Node.
          type: object
          properties:
            status:
              type: object
              properties:
                address:
                  description: Where the agent answers UDP probes, as IP:PORT.
                  type: string
                  maxLength: 64
                measuredAt:
                  description: When the peers were last known to be as listed, by the node's clock.
                  type: string
                  format: date-time
                summary:
                  description: For kubectl's columns only.
                  type: object
                  properties:
                    live: {type: integer}
                    silent: {type: integer}
                    nearest: {type: string, maxLength: 300}
                    farthest: {type: string, maxLength: 300}
                peers:
                  type: array
                  maxItems: 192 # the mesh, the anchors and the remembered, 64 of each
                  items:
                    type: object
                    required: [node, state]
                    properties:
                      node: {type: string, maxLength: 253}
                      state:
                        description: A live peer answers, a silent one does not, and a remembered one is not being measured.
                        type: string
                        enum: [live, silent, remembered]
                      microseconds:
                        description: The round trip. Unless the peer is live, the last good one.
                        type: integer
                        minimum: 0
