# Answers with a model's champion. Edit the image, the model and the store. The Secret `endpoint`
# holds THORFLOW_ENDPOINT_TOKEN and the store's credentials, such as AWS_ACCESS_KEY_ID.
apiVersion: apps/v1
kind: Deployment
metadata: {name: thorflow-endpoint, namespace: thorflow}
spec:
  replicas: 2
  selector:
    matchLabels: {app: thorflow-endpoint}
  template:
    metadata:
      labels: {app: thorflow-endpoint}
    spec:
      automountServiceAccountToken: false
      # Or the Service below would set variables whose names begin with THORFLOW_ENDPOINT_.
      enableServiceLinks: false
      containers:
        - name: endpoint
          image: thorflow
          args: [endpoint, pets@champion, --store=s3://models, --host=0.0.0.0, --port=8000]
          envFrom:
            - secretRef: {name: endpoint}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata: {name: thorflow-endpoint, namespace: thorflow}
spec:
  selector: {app: thorflow-endpoint}
  ports:
    - {name: http, port: 8000, targetPort: http}
