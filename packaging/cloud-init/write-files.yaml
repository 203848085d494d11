#cloud-config
# For user data that cannot be MIME. Put in the kube-env as one line of base64.
write_files:
  - path: /etc/nodeagent/kube-env
    permissions: '0600'
    encoding: b64
    content: KUBE_ENV_BASE64
  - path: /etc/default/nodeagent
    append: true
    content: |
      NODEAGENT_KUBE_ENV=/etc/nodeagent/kube-env
runcmd:
  # On some distributions the daemon starts before the files are written.
  - [systemctl, restart, nodeagent.service]
  - [nodeagent, boot, --kube-env, /etc/nodeagent/kube-env]
