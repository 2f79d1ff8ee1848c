# A Prefect worker that starts each flow run as a job, from work-pool.json. The Secret `prefect`
# holds PREFECT_API_URL, and PREFECT_API_KEY or PREFECT_API_AUTH_STRING.
apiVersion: v1
kind: ServiceAccount
metadata: {name: thorflow-worker, namespace: thorflow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: thorflow-worker, namespace: thorflow}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods, pods/log, pods/status, events], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: thorflow-worker, namespace: thorflow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: thorflow-worker}
subjects:
  - {kind: ServiceAccount, name: thorflow-worker, namespace: thorflow}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: thorflow-worker, namespace: thorflow}
spec:
  replicas: 1
  selector:
    matchLabels: {app: thorflow-worker}
  template:
    metadata:
      labels: {app: thorflow-worker}
    spec:
      serviceAccountName: thorflow-worker
      containers:
        - name: worker
          image: prefecthq/prefect:3-python3.11-kubernetes
          command: [prefect, worker, start, --pool, thorflow, --type, kubernetes]
          envFrom:
            - secretRef: {name: prefect}
          env:
            # The role covers one namespace.
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_CLUSTER_UID, value: thorflow}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES, value: thorflow}
