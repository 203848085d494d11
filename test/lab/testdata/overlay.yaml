# A network add-on of the lab's own. Like the real ones it reads the Nodes with an account of its own, installs a plugin
# and its configuration, and carries pod traffic in VXLAN. Its image has only a shell, so it borrows the host's programs.
apiVersion: v1
kind: Namespace
metadata: {name: overlay, labels: {pod-security.kubernetes.io/enforce: privileged}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: overlay, namespace: overlay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: overlay}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: overlay}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: overlay}
subjects: [{kind: ServiceAccount, name: overlay, namespace: overlay}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: overlay, namespace: overlay}
spec:
  selector: {matchLabels: {app: overlay}}
  template:
    metadata: {labels: {app: overlay}}
    spec:
      serviceAccountName: overlay
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: host, hostPath: {path: /}}]
      containers:
      - name: overlay
        image: lab.test/busybox:1
        securityContext: {privileged: true}
        volumeMounts: [{name: host, mountPath: /host}]
        env: [{name: SELF, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
        args:
        - -c
        - |
          host() { /bin/chroot /host /usr/bin/env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"; }
          mac() { printf '02:07:00:00:00:%02x' "${1##*.}"; }
          account=/var/run/secrets/kubernetes.io/serviceaccount
          cp $account/ca.crt /host/run/overlay.crt
          host ip link add overlay address "$(mac "$SELF")" up type vxlan id 7 dstport 4789 dev eth0 nolearning
          host kubectl --server "https://$KUBERNETES_SERVICE_HOST" --certificate-authority /run/overlay.crt \
            --token "$(cat $account/token)" get nodes --watch \
            -o 'jsonpath={.status.addresses[0].address} {.spec.podCIDR}{"\n"}' |
          while read -r address range; do
            [ -n "$range" ] || continue
            if [ "$address" != "$SELF" ]; then
              host ip neigh replace "${range%/*}" lladdr "$(mac "$address")" dev overlay
              host bridge fdb replace "$(mac "$address")" dev overlay dst "$address"
              host ip route replace "$range" via "${range%/*}" dev overlay onlink
            elif [ ! -e /host/opt/cni/bin/overlay ]; then
              host ip addr replace "${range%/*}/32" dev overlay
              printf '#!/bin/sh\nexec /opt/cni/bin/bridge\n' >/host/opt/cni/bin/overlay
              chmod +x /host/opt/cni/bin/overlay
              echo '{"cniVersion": "0.4.0", "name": "overlay", "plugins": [{"type": "overlay", "mtu": 1410,
                "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "'"$range"'"}}]}' \
                >/host/etc/cni/net.d/10-overlay.conflist
            fi
          done
