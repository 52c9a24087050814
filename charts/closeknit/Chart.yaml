apiVersion: v2
name: closeknit
description: Gang scheduling, topology-aware placement and framework variables for ordinary Kubernetes workloads
type: application
version: 0.1.0
appVersion: 0.1.0
# "-0" admits versions with a provider's suffix, such as v1.30.8-eks-2d5f260.
kubeVersion: ">=1.30.0-0"
