# A shared GPU cluster.
dialect: kubernetes
preemption: reclaim
reservations: hold
partitions:
  - placementrules: [{name: tag, value: namespace, create: true}]
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: vision, resources: {guaranteed: {nvidia.com/gpu: 16}, max: {nvidia.com/gpu: 24}}}
          - {name: nlp, resources: {guaranteed: {nvidia.com/gpu: 16}}}
