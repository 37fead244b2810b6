# A manifest to try on shop.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      priority: 1000
      containers: [{name: main, image: "search:9", resources: {requests: {cpu: "3"}}}]
