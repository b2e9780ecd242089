# All that a core needs, in the namespace of its executors: kubectl apply -n NAMESPACE -f rbac.yaml
# Executors need no rights. Each Secret belongs to its pod, and Kubernetes removes it with the pod.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpudeck}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpudeck}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpudeck}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpudeck}
subjects:
  - {kind: ServiceAccount, name: gpudeck}
