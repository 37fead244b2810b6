# A YuniKorn queue configuration: two teams with guarantees, and a queue made on demand for everyone else.
#   moorage validate examples/queues.yaml
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking
    placementrules:
      - name: provided
      - name: user
        create: true
        parent:
          name: fixed
          value: root.sandbox
    queues:
      - name: root
        adminacl: " platform"
        queues:
          - name: serving
            submitacl: " serving"
            resources:
              guaranteed: {vcore: 64, memory: 256Gi}
            properties:
              priority.offset: "100"
              preemption.policy: disabled
          - name: research
            submitacl: " research"
            resources:
              guaranteed: {vcore: 128, memory: 512Gi}
              max: {vcore: 256, memory: 1Ti}
            limits:
              - users: ["*"]
                maxresources: {vcore: 96}
            queues:
              - name: training
                resources:
                  guaranteed: {vcore: 96, memory: 384Gi}
              - name: notebooks
                maxapplications: 20
                properties:
                  application.sort.policy: fair
          - name: sandbox
            parent: true
            submitacl: "*"
            childtemplate:
              maxapplications: 2
              resources:
                max: {vcore: 8, memory: 32Gi}
