version: 1
steps:
  - add_node: {id: n1, capacity: {}}
  - add_app: {id: app2}
  - ask: {key: ask1, app: app2, resources: {}}
  - schedule: {}
