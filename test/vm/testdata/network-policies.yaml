apiVersion: v1
kind: ServiceAccount
metadata: {name: network-policies, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: network-policies}
rules:
- {apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: network-policies}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: network-policies}
subjects:
- {kind: ServiceAccount, name: network-policies, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network-policies, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: network-policies}
  template:
    metadata:
      labels: {app: network-policies}
    spec:
      serviceAccountName: network-policies
      hostNetwork: true
      containers:
      - name: policies
        image: lab.test/network-policies:1
        args: [--hostname-override=$(NODE), --v=2]
        securityContext: {privileged: true}
        env:
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        # A guest reaches the master by this name alone.
        - {name: KUBERNETES_SERVICE_HOST, value: MASTER}
        - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
