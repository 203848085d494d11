# The cloud's controller manager. cloud.go fills in the image, the flags, the files and the cloud's own rights.
# All its controllers act as this one account, so it needs no right to take on others.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeagent-cloud-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "nodeagent:cloud-controller"}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, update, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch, update]}
- {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch, update]}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch, update]}
# With these it guards its own port.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "nodeagent:cloud-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodeagent:cloud-controller"}
subjects:
- {kind: ServiceAccount, name: nodeagent-cloud-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "nodeagent:cloud-controller", namespace: kube-system}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [cloud-controller-manager]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "nodeagent:cloud-controller", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodeagent:cloud-controller"}
subjects:
- {kind: ServiceAccount, name: nodeagent-cloud-controller, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeagent-cloud-controller, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: nodeagent-cloud-controller}}
  template:
    metadata:
      labels: {k8s-app: nodeagent-cloud-controller}
    spec:
      serviceAccountName: nodeagent-cloud-controller
      priorityClassName: system-node-critical
      # It must run before any node is untainted, is Ready, or has a pod network, a kube-proxy or DNS.
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
      - {operator: Exists}
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      containers:
      - name: controller
        resources:
          requests: {cpu: 100m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
