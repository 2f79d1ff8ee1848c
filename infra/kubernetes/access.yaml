# What a flow needs to run its ranks as a Volcano job.
apiVersion: v1
kind: Namespace
metadata:
  name: thorflow
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: thorflow, namespace: thorflow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: thorflow, namespace: thorflow}
rules:
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: thorflow, namespace: thorflow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: thorflow}
subjects:
  - {kind: ServiceAccount, name: thorflow, namespace: thorflow}
