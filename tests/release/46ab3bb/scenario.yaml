version: 1
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: '*'
      queues:
      - name: production
        resources:
          guaranteed:
            vcore: 2
      - name: research
        resources:
          guaranteed:
            vcore: 2
steps:
  - add_node: {id: n1, capacity: {vcore: 4, memory: 16Gi}}
  - add_app: {id: sweep, queue: root.research, user: research}
  - ask: {key: trial-1, app: sweep, resources: {vcore: 2, memory: 4Gi}, allow_preempt_self: true}
  - advance: {seconds: 1}
  - ask: {key: trial-2, app: sweep, resources: {vcore: 2, memory: 4Gi}, allow_preempt_self: true}
  - schedule: {}
  - add_app: {id: shop, queue: root.production, user: deploy}
  - ask: {key: web, app: shop, resources: {vcore: 2, memory: 4Gi}, allow_preempt_other: true}
  - advance: {seconds: 30}
  - schedule: {}
  - confirm: {}
  - ask: {key: trial-3, app: sweep, resources: {vcore: 2, memory: 4Gi}}
  - schedule: {}
