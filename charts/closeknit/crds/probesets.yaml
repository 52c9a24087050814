apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: probesets.closeknit.io
spec:
  group: closeknit.io
  scope: Cluster
  names: {kind: ProbeSet, singular: probeset, plural: probesets, categories: [closeknit]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The nodes that every agent probes, however large the cluster. The extender writes it.
          type: object
          x-kubernetes-validations:
            - {rule: self.metadata.name == 'anchors', message: 'there is one ProbeSet, named anchors'}
          properties:
            spec:
              type: object
              properties:
                addresses:
                  description: Node name to its agent's IP:PORT, or to "" where that is not known.
                  type: object
                  maxProperties: 64
                  additionalProperties: {type: string, maxLength: 64}
