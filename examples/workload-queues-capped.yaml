# workload-queues.yaml with research capped at 10 GPUs, to compare with it.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: production
            resources:
              guaranteed: {vcore: 48, memory: 256Gi, nvidia.com/gpu: 8}
          - name: research
            resources:
              guaranteed: {nvidia.com/gpu: 8}
              max: {nvidia.com/gpu: 10}
