# A GPU cluster that teams share, each in its own namespace. See docs/kubernetes/gpu-cluster.md.
dialect: gpu-cluster
queues:
  - name: vision
    resources:
      guaranteed: {nvidia.com/gpu: 16}
      max: {nvidia.com/gpu: 24}
  - name: nlp
    resources:
      guaranteed: {nvidia.com/gpu: 16}
