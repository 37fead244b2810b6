version: 1
preemption: reclaim
queues:
  - name: production
    resources: {guaranteed: {cpu: 32}}
    properties: {preemption.delay: 10s}
  - name: research
    maxapplications: 10
    resources: {max: {cpu: 96}}
    limits: [{users: ["*"], maxresources: {cpu: 64}}]
profiles:
  - name: default
    plugins: [best-fit]
