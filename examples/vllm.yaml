# Two replicas of a model that needs two nodes. Each replica is a leader and a worker, which closeknit gang schedules
# into one rack. Install the LeaderWorkerSet controller first. See docs/serving.md.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llama
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      metadata: &metadata
        labels:
          closeknit.io/job: ""
        annotations:
          closeknit.io/framework: none
          closeknit.io/within: rack
      spec:
        containers:
          - name: vllm
            image: vllm/vllm-openai
            command: &command
              - vllm
              - serve
              - meta-llama/Llama-3.3-70B-Instruct
              - --tensor-parallel-size=4
              - --pipeline-parallel-size=$(JOB_SIZE)
              - --nnodes=$(JOB_SIZE)
              - --node-rank=$(POD_RANK)
              - --master-addr=$(JOB_LEADER)
            ports:
              - {name: http, containerPort: 8000}
            readinessProbe:
              httpGet: {path: /health, port: http}
            resources: &resources
              limits:
                nvidia.com/gpu: 4
            volumeMounts: &mounts
              - {name: shm, mountPath: /dev/shm}
        volumes: &volumes
          - {name: shm, emptyDir: {medium: Memory}}
    workerTemplate:
      metadata: *metadata
      spec:
        containers:
          - name: vllm
            image: vllm/vllm-openai
            command: *command
            args: [--headless]
            resources: *resources
            volumeMounts: *mounts
        volumes: *volumes
---
# Only the leaders answer requests. This Service cannot be called llama, because LeaderWorkerSet creates a headless
# Service of that name.
apiVersion: v1
kind: Service
metadata:
  name: llama-api
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: llama
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
    - {name: http-serving, port: 8000}
