# A job that claims GPUs through Dynamic Resource Allocation. To see where it would go:
#   closeknit plan -f examples/devices.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        closeknit.io/job: tune
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: large-gpu}
      containers:
        - name: train
          image: tensorflow/tensorflow
          command: [printenv, TF_CONFIG]
          resources:
            claims: [{name: gpu}]
# The rest stands for a cluster, where the kubelets and the GPU driver create these objects. Do not apply it.
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
    - cel: {expression: device.driver == 'gpu.nvidia.com'}
---
apiVersion: v1
kind: Node
metadata: {name: small}
status:
  allocatable: {cpu: "8", memory: 64Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: small}
spec:
  driver: gpu.nvidia.com
  nodeName: small
  pool: {name: small, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, capacity: {memory: {value: 24Gi}}}
    - {name: gpu-1, capacity: {memory: {value: 24Gi}}}
---
apiVersion: v1
kind: Node
metadata: {name: large}
status:
  allocatable: {cpu: "8", memory: 64Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: large}
spec:
  driver: gpu.nvidia.com
  nodeName: large
  pool: {name: large, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-1, capacity: {memory: {value: 80Gi}}}
