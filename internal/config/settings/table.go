package settings

import (
	"slices"
	"strings"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/upstream"
)

// Role limits a setting to masters or nodes. The other role ignores it.
type Role string

// The roles. Both is the zero value.
const (
	Both    Role = ""
	Masters Role = "master"
	Nodes   Role = "node"
)

// EncryptionVariable holds the keys of the stored Secrets.
const EncryptionVariable = "ENCRYPTION_PROVIDER_CONFIG"

// Row is one setting.
type Row struct {
	Name string
	// Attribute is read if the variable is not given.
	Attribute string
	// Steps use the setting. None means the step services.
	Steps   step.Set
	Role    Role
	Default string
	Doc     string
	// Secret is never shown, and may be given as NAME_FILE.
	Secret bool
	// Credential keeps its newest value through a rollback.
	Credential bool
	// awaited says that a later rule decides whether the attribute is needed.
	awaited bool
	kind
}

// Group is a heading of the reference page.
type Group struct {
	Title string
	Rows  []Row
}

// Table returns every setting.
func Table() []Group { return newResolver(Input{}).table() }

// table binds each setting to where its value goes. Rows are read in order,
// so where two set the same thing the later one wins.
func (r *resolver) table() []Group {
	return []Group{
		{"Sources", r.sourceRows()},
		{"Identity", r.identityRows()},
		{"Rollouts and drains", r.fleetRows()},
		{"Credentials", r.credentialRows()},
		{"Network", r.networkRows()},
		{"Kubelet, kube-proxy and containerd", r.nodeRows()},
		{"Control plane", r.controlRows()},
		{"etcd", r.etcdRows()},
		{"Cloud configuration", r.cloudRows()},
		{"Extra flags", r.flagRows()},
		{"Releases, disks and the start-up script", r.hostRows()},
	}
}

// sourceRows are read before the others, as fetching KUBE_ENV_URL needs them.
func (r *resolver) sourceRows() []Row {
	return []Row{
		{Name: "KUBE_ENV_URL", Steps: step.All(), Secret: true, kind: urls(&r.DocumentURLs, urlOrBucket("https")),
			Doc: "Further kube-envs, in order, whose variables replace earlier ones unless they end in `+`: " +
				"`https://`, or `gs://` or `s3://` read with the instance's own identity."},
		{Name: "HTTP_PROXY", Steps: r.proxySteps(), Secret: true, kind: one(&r.Proxy.HTTP, proxyURL),
			Doc: "Proxy for downloads, containerd and the kubelet."},
		{Name: "HTTPS_PROXY", Steps: r.proxySteps(), Secret: true, kind: one(&r.Proxy.HTTPS, proxyURL),
			Doc: "The same, for HTTPS."},
		{Name: "NO_PROXY", Steps: r.proxySteps(), kind: list(&r.Proxy.Exempt, word),
			Doc: "Hosts to reach directly. The cluster's ranges, the master and metadata are added."},
		{Name: "ROLLOUT_SPREAD", Steps: step.All(), Default: "0s", kind: one(&r.RolloutSpread, durationFrom(0)),
			Doc: "The daemon delays a live change by a stable share of this time."},
		{Name: "FORCE_CHANGE", kind: one(&r.Force, request),
			Doc: "Any new word applies the document at once, and once, as `boot --force` does."},
	}
}

func (r *resolver) identityRows() []Row {
	return []Row{
		{Name: "KUBERNETES_MASTER", Steps: step.All(), kind: boolean(new(bool)),
			Doc: "The role: true on a master, false on a node."},
		{Name: "NODE_INSTANCE_PREFIX", Steps: step.All(), kind: one(new(string), text),
			Doc: "Without `KUBERNETES_MASTER`, on GCE or from a directory: " +
				"a host whose name starts with this is a node, and any other a master."},
		{Name: "KUBERNETES_MASTER_NAME", kind: one(&r.API, ParseEndpoint),
			Doc: "The API server, as `HOST[:PORT]`. The port is 443 by default. Required."},
		{Name: "HOSTNAME_OVERRIDE", kind: one(&r.Name, dnsName), Doc: "The Node's name, in place of the instance's."},
		{Name: "NODE_IP", kind: list(&r.Network.NodeIPs, hostAddress),
			Doc: "The Node's address, or one of each family. By default, the instance's."},
		{Name: "NODE_LABELS", kind: each(r.addLabel), Doc: "Labels, as `key=value`."},
		{Name: "NON_MASTER_NODE_LABELS", Role: Nodes, kind: each(r.addLabel), Doc: "Further labels."},
		{Name: "NODE_TAINTS", kind: each(r.addTaint),
			Doc: "Taints, as `key=value:Effect`. They apply when the Node first registers."},
		{Name: "CLOUD_PROVIDER_FLAG", kind: custom(Text, r.readCloudProvider),
			Doc: "`external` if you run a cloud controller manager of your own."},
		{Name: "ENABLE_CLOUD_CONTROLLER", Default: "false", kind: custom(Boolean, r.readController),
			Doc: "Masters deploy this cloud's controller manager. " +
				"On any host it implies `CLOUD_PROVIDER_FLAG: external`."},
		{Name: "CLOUD_CONTROLLER_IMAGE", Role: Masters, kind: one(&r.Control.Controller.Image, imageName),
			Doc: "Its image. By default, its makers' for this release of Kubernetes."},
	}
}

func (r *resolver) credentialRows() []Row {
	c := &r.Credentials
	rows := []Row{
		{Name: "CA_CERT", kind: r.certs(&c.CA), Doc: "The cluster's certificate authority. Required."},
		{Name: "CA_CERT_BUNDLE", kind: r.certs(&c.Bundle), Doc: "Further authorities to trust, as during a rotation."},
		{Name: "CA_KEY", Role: Masters, Secret: true, kind: r.keyOf("CA_CERT", &c.CA, &r.Control.CA),
			Doc: "The key of `CA_CERT`. Required."},
		{Name: "JOIN_METHOD", Role: Nodes, Default: "token", kind: one(&c.ByIdentity, joinsByIdentity),
			Doc: "`token`, or on GCE and AWS `identity`: the node proves which VM it is, and needs no token or key."},
		{Name: "NODE_IDENTITIES", Role: Masters, kind: custom(Document, r.readIdentities),
			Doc: "Whose VMs may join by identity: a list of `identity`, which is an IAM role's ARN or a " +
				"service account's address, each with an optional `pool` and trusted `labels`."},
		{Name: "BOOTSTRAP_TOKEN", Secret: true, kind: list(&c.BootstrapTokens, bootstrapToken),
			Doc: "The token that nodes join with. " +
				"A master accepts each of a list, and revokes one that leaves it. A node uses the first."},
		{Name: "KUBELET_TOKEN", Secret: true, kind: one(&c.KubeletToken, token),
			Doc: "A static token to join with instead."},
		{Name: "KUBELET_CERT", Role: Nodes, kind: r.certs(&c.KubeletCert), Doc: "A certificate to join with instead."},
		{Name: "KUBELET_KEY", Role: Nodes, Secret: true, kind: one(&c.KubeletKey, privateKey),
			Doc: "The key of `KUBELET_CERT`."},
		{Name: "KUBE_TOKEN", Attribute: "kube-token", awaited: true, Role: Nodes, Secret: true,
			kind: one(&r.lateToken, token),
			Doc:  "A token to join with. The attribute is awaited if the node has nothing else."},
		{Name: "KUBE_PROXY_TOKEN", Secret: true, kind: custom(List, r.readProxyTokens),
			Doc: "kube-proxy's token. Required on a node that runs kube-proxy and joins by token. " +
				"A master accepts each of a list, and a node uses the first."},
		{Name: "KUBE_BEARER_TOKEN", Role: Masters, Secret: true, kind: one(&r.Control.AdminToken, token),
			Doc: "A static token for the user `admin`."},
		{Name: "ETCD_CA_CERT", Role: Masters, kind: r.certs(&r.etcdCA),
			Doc: "etcd's own authority. A lone master makes one if it is absent."},
		{Name: "ETCD_CA_KEY", Role: Masters, Secret: true, kind: r.keyOf("ETCD_CA_CERT", &r.etcdCA, &r.Control.EtcdCA),
			Doc: "Its key."},
		{Name: "REQUESTHEADER_CA_CERT", Role: Masters, kind: r.certs(&r.frontProxyCA),
			Doc: "The aggregation layer's authority. A lone master makes one if it is absent."},
		{Name: "REQUESTHEADER_CA_KEY", Role: Masters, Secret: true,
			kind: r.keyOf("REQUESTHEADER_CA_CERT", &r.frontProxyCA, &r.Control.FrontProxyCA), Doc: "Its key."},
		{Name: "SERVICEACCOUNT_KEY", Role: Masters, Secret: true, kind: one(&r.Control.ServiceAccountKey, signingKey),
			Doc: "Signs service-account tokens. A lone master makes one if it is absent."},
		{Name: "SERVICEACCOUNT_VERIFY_KEYS", Role: Masters, Secret: true, kind: one(&r.Control.VerifyKeys, publicKeys),
			Doc: "Further keys whose tokens are accepted, or `none`. " +
				"By default, every key that has signed or verified on this master."},
	}
	for i := range rows {
		rows[i].Credential = true
	}
	return append(rows,
		Row{Name: "CA_CERT_HASH", kind: list(&c.Pins, pki.ParsePin),
			Doc: "Joins a node to a cluster that kubeadm made, in place of `CA_CERT`. " +
				"The defaults become a node, `NETWORK_PROVIDER: cni` and `KUBE_PROXY_DAEMONSET: true`."},
		Row{Name: "VERIFY_KUBELET_CERTS", Default: "false", kind: boolean(&r.Node.ServingCert),
			Doc: "The kubelet serves with a certificate from the cluster's CA. " +
				"Masters sign those, and verify them once every node has one."},
		Row{Name: EncryptionVariable, Role: Masters, Secret: true, kind: custom(Document, r.readEncryption),
			Doc: "An EncryptionConfiguration, or base64 of one. A lone master makes one for Secrets if it is absent."},
		Row{Name: "CERTIFICATE_LIFETIME", Role: Masters, Default: "8760h",
			kind: one(&r.Control.Lifetime, durationFrom(minLifetime)),
			Doc:  "The life of the certificates that a master issues to itself. They are renewed at two thirds of it."},
	)
}

func (r *resolver) networkRows() []Row {
	n, early := &r.Network, step.Set{step.Params, step.Services}
	return []Row{
		{Name: "CLUSTER_IP_RANGE", kind: ranges(&n.Cluster),
			Doc: "The range of all pods. A master that allocates takes `" + DefaultClusterRange + "` by default."},
		{Name: "SERVICE_CLUSTER_IP_RANGE", kind: ranges(&n.Services),
			Doc: "The range of Services. A master takes `" + DefaultServiceRange + "` by default."},
		{Name: "NODE_IP_RANGE", Attribute: "node-ip-range", awaited: true, Role: Nodes, Steps: early,
			kind: ranges(&n.Pods),
			Doc:  "This node's pod range. The attribute is awaited if nothing else provides one."},
		{Name: "MASTER_IP_RANGE", kind: ranges(&n.MasterPods),
			Doc: "The master's pod range, which may lie outside the cluster's."},
		{Name: "ALLOCATE_NODE_CIDRS", Steps: early, Default: "false", kind: boolean(&n.Allocate),
			Doc: "The master gives each node a pod range."},
		{Name: "ENABLE_IP_ALIASES", Steps: early, Default: "false", kind: boolean(&n.Aliases),
			Doc: "On GCE, a node's pod range is its first alias range."},
		{Name: "NETWORK_PROVIDER", Steps: early, kind: custom(Text, r.readNetworkProvider),
			Doc: "`cni` if you bring a network add-on. " +
				"`kubenet` and `none` mean the agent's own bridge, which is the default."},
		{Name: "NON_MASQUERADE_CIDR", kind: list(&n.NonMasquerade, prefix),
			Doc: "Further ranges that pods reach without NAT. " +
				"`0.0.0.0/0` means the private and reserved ranges, as it did for kube-up."},
		{Name: "DNS_SERVER_IP", kind: list(&n.DNS, hostAddress),
			Doc: "The cluster's DNS service. With `ENABLE_CLUSTER_DNS`, the tenth address of the Services by default."},
		{Name: "DNS_DOMAIN", Default: "cluster.local", kind: one(&n.Domain, dnsName), Doc: "The cluster's domain."},
		{Name: "ENABLE_CLUSTER_DNS", kind: boolean(&r.clusterDNS),
			Doc: "If true, the master deploys CoreDNS. If false, pods are not pointed at `DNS_SERVER_IP`."},
		{Name: "COREDNS_IMAGE", Role: Masters, Default: upstream.CoreDNS.Reference(),
			kind: one(&r.Control.DNS.Image, word), Doc: "Its image."},
		{Name: "DNS_REPLICAS", Role: Masters, Default: "2", kind: integer(&r.Control.DNS.Replicas, 1),
			Doc: "The number of its pods. The second waits for a second node, unless `NUM_NODES` is 1."},
		{Name: "ENABLE_METADATA_CONCEALMENT", Default: "false", kind: custom(Boolean, r.readConcealment),
			Doc: "Keeps pods from reaching the metadata service."},
		{Name: "METADATA_CONCEALMENT_NO_FIREWALL", Default: "false", kind: boolean(&r.noFirewall),
			Doc: "Leaves that to a firewall of your own."},
	}
}

func (r *resolver) nodeRows() []Row {
	kubelet := func(field string, t Type) kind { return r.field(kube.Kubelet, field, t) }
	return []Row{
		{Name: "MAX_PODS", kind: custom(Integer, r.readMaxPods),
			Doc: "By default 110, or as many as the pod range holds."},
		{Name: "EVICTION_HARD", kind: kubelet("evictionHard", List),
			Doc: "Thresholds, such as `memory.available<250Mi`. Each replaces its own default, and the others stay."},
		{Name: "HAIRPIN_MODE", kind: kubelet("hairpinMode", Text), Doc: "The kubelet's `hairpinMode`."},
		{Name: "KUBELET_PORT", kind: kubelet("port", Integer), Doc: "The kubelet's port."},
		{Name: "VOLUME_PLUGIN_DIR", kind: kubelet("volumePluginDir", Text), Doc: "The FlexVolume directory."},
		{Name: "FEATURE_GATES", kind: each(r.addGate), Doc: "Gates for every component, as `Name=true`."},
		{Name: "KUBELET_CONFIG", Attribute: "kubelet-config", kind: r.overlay(kube.Kubelet),
			Doc: "An overlay for the KubeletConfiguration."},
		{Name: "KUBE_PROXY_MODE", Default: "iptables", kind: r.field(kube.Proxy, "mode", Text),
			Doc: "`iptables`, `ipvs` or `nftables`."},
		{Name: "KUBE_PROXY_DAEMONSET", Default: "false", kind: boolean(&r.proxyDaemonSet),
			Doc: "kube-proxy runs as an add-on, so the agent does not start it."},
		{Name: "KUBE_PROXY_DISABLE", Default: "false", kind: boolean(&r.Node.NoProxy),
			Doc: "The agent does not start kube-proxy."},
		{Name: "KUBE_PROXY_CONFIG", kind: r.overlay(kube.Proxy), Doc: "An overlay for the KubeProxyConfiguration."},
		{Name: "PAUSE_IMAGE", kind: one(&r.Node.PauseImage, word), Doc: "The sandbox image. By default, containerd's."},
		{Name: "DOCKER_REGISTRY_MIRROR_URL", kind: list(&r.Node.Mirrors, mirrorURL),
			Doc: "Mirrors of Docker Hub, for containerd."},
		{Name: "REGISTRIES", Secret: true, kind: custom(Document, r.readRegistries),
			Doc: "A mapping from a registry's `HOST[:PORT]` to any of `mirrors`, `ca`, `username` and `password`."},
		{Name: "SYSCTLS", kind: custom(Document, r.readSysctls), Doc: "A mapping of further sysctls to their values."},
		{Name: "CONTAINERD_CONFIG", Secret: true, kind: custom(Document, r.readContainerd),
			Doc: "An overlay for containerd's `config.toml`, in TOML, of at most 64 KiB."},
	}
}

func (r *resolver) controlRows() []Row {
	c := &r.Control
	rows := onMasters([]Row{
		{Name: "INSTANCE_PREFIX", Default: "kubernetes", kind: one(&c.ClusterName, word), Doc: "The cluster's name."},
		{Name: "MASTER_EXTRA_SANS", kind: list(&c.ExtraNames, serverName),
			Doc: "Further names and addresses for the API server's certificate."},
		{Name: "MASTER_ADVERTISE_ADDRESS", kind: one(&c.Advertise, hostAddress),
			Doc: "The address at which pods reach this API server. By default, the Node's."},
		{Name: "SERVICEACCOUNT_ISSUER", Credential: true, kind: list(&c.Issuers, word),
			Doc: "By default `https://kubernetes.default.svc.` and the domain. " +
				"Of a list the first signs, and all are accepted."},
		{Name: "ADDON_URLS", Secret: true, kind: urls(&c.Addons, manifestURL),
			Doc: "Manifests to apply, at `https://`, `s3://` or `gs://`. " +
				"Each ends in `#sha256=HEX`, which is optional in a bucket."},
		{Name: "ADDON_PRUNE", Default: "false", kind: boolean(&c.PruneAddons),
			Doc: "Deletes an object that has left those manifests, unless it is a Namespace, a CRD or a volume."},
		{Name: "ADMISSION_CONTROL", kind: each(r.addPlugin),
			Doc: "Admission plugins, beside the default ones and NodeRestriction."},
		{Name: "ENABLE_POD_SECURITY_POLICY", kind: custom(Boolean, r.refusePodSecurityPolicy),
			Doc: "Must not be true, as no supported release can enforce it."},
		{Name: "AUDIT_POLICY", kind: custom(Document, r.readAuditPolicy),
			Doc: "An overlay for the audit Policy. " +
				"Its rules come before the default ones, but cannot put a Secret's body in the log."},
		{Name: "AUDIT_LOG_DIR", kind: one(&c.AuditDir, absolutePath),
			Doc: "Where the audit log goes. By default `/var/log/kubernetes`."},
		{Name: "AUTHENTICATION_CONFIG", kind: custom(Document, r.readAuthentication),
			Doc: "An AuthenticationConfiguration, as for OIDC."},
		{Name: "APISERVER_USES_PROXY", kind: boolean(&c.UsesProxy),
			Doc: "The API server reaches OIDC issuers and webhooks through the proxy. " +
				"Private addresses are exempt, for the nodes' sake; add any others of theirs to `NO_PROXY`."},
		{Name: "RUNTIME_CONFIG", kind: each(r.addAPI), Doc: "APIs to turn on or off."},
		{Name: "KUBE_APISERVER_REQUEST_TIMEOUT", kind: r.numberFlag(kube.APIServer, "min-request-timeout", ""),
			Doc: "`--min-request-timeout`."},
		{Name: "KUBE_APISERVER_REQUEST_TIMEOUT_SEC", kind: r.numberFlag(kube.APIServer, "request-timeout", "s"),
			Doc: "`--request-timeout`, in seconds."},
		{Name: "TERMINATED_POD_GC_THRESHOLD",
			kind: r.numberFlag(kube.ControllerManager, "terminated-pod-gc-threshold", ""),
			Doc:  "How many finished pods are kept."},
		{Name: "SCHEDULER_POLICY", kind: later(Document),
			Doc: "An old scheduler Policy, to upgrade and convert. By default `" + originPolicy + "`, if that exists."},
		{Name: "SCHEDULER_PREDICATES", kind: later(Document), Doc: "Replaces the policy's predicates."},
		{Name: "SCHEDULER_PRIORITIES", kind: later(Document), Doc: "Replaces the policy's priorities."},
		{Name: "SCHEDULER_CONFIG", kind: r.overlay(kube.Scheduler),
			Doc: "An overlay for the KubeSchedulerConfiguration."},
	})
	numNodes := Row{Name: "NUM_NODES", Steps: step.Set{step.Params, step.Services}, kind: integer(&c.NumNodes, 0),
		Doc: "The expected number of nodes. It sizes the API server's limits, and is what `nodeagent wait` waits for."}
	return slices.Insert(rows, 1, numNodes)
}

func onMasters(rows []Row) []Row {
	for i := range rows {
		rows[i].Role = Masters
	}
	return rows
}

func (r *resolver) flagRows() []Row {
	var rows []Row
	for _, c := range []struct {
		component             kube.Component
		role                  Role
		args, level, testArgs string
	}{
		{kube.Kubelet, Both, "KUBELET_ARGS", "KUBELET_TEST_LOG_LEVEL", "KUBELET_TEST_ARGS"},
		{kube.Proxy, Both, "KUBE_PROXY_ARGS", "KUBEPROXY_TEST_LOG_LEVEL", "KUBEPROXY_TEST_ARGS"},
		{kube.APIServer, Masters, "APISERVER_ARGS", "API_SERVER_TEST_LOG_LEVEL", "APISERVER_TEST_ARGS"},
		{kube.ControllerManager, Masters,
			"CONTROLLER_MANAGER_ARGS", "CONTROLLER_MANAGER_TEST_LOG_LEVEL", "CONTROLLER_MANAGER_TEST_ARGS"},
		{kube.Scheduler, Masters, "SCHEDULER_ARGS", "SCHEDULER_TEST_LOG_LEVEL", "SCHEDULER_TEST_ARGS"},
	} {
		rows = append(rows,
			Row{Name: c.args, Role: c.role, kind: r.flags(c.component), Doc: "Flags for " + string(c.component) + "."},
			Row{Name: c.level, Role: c.role, kind: r.logLevel(c.component),
				Doc: "The log level of " + string(c.component) + ", as `--v=4` or `4`."},
			Row{Name: c.testArgs, Role: c.role, kind: r.flags(c.component), Doc: "Further flags, which come last."})
	}
	return append(rows, Row{Name: "ETCD_ARGS", Role: Masters, kind: r.eachFlag(r.addEtcdFlag),
		Doc: "Flags that tune etcd: " + strings.Join(kube.EtcdFlags(), ", ") + "."})
}

func (r *resolver) hostRows() []Row {
	s := &r.Software
	release, disks, script := step.Set{step.Release}, step.Set{step.Disks}, step.Set{step.Script}
	return []Row{
		{Name: "KUBE_BIN_DIR", kind: one(&s.BinDir, absolutePath),
			Doc: "Where the image has the Kubernetes binaries. By default, the usual places are searched."},
		{Name: "CNI_BIN_DIR", kind: one(&s.CNIBinDir, absolutePath),
			Doc: "Where the image has the CNI plugins. By default, the usual places are searched."},
		{Name: "KUBE_VERSION", kind: one(new(kube.Version), supportedVersion),
			Doc: "Stands in where the kubelet cannot be asked, as under `--root`. " +
				"By default the one in its file, or the one last written for, or the newest known."},
		{Name: "SERVER_BINARY_TAR_URL", Steps: release, Secret: true, kind: list(&s.Kubernetes.Mirrors, archiveURL),
			Doc: "Mirrors of a Kubernetes server or node archive, to use in place of the image's binaries."},
		{Name: "SERVER_BINARY_TAR_HASH", Steps: release, kind: one(&s.Kubernetes.Hash, ParseHash),
			Doc: "Its SHA-1, SHA-256 or SHA-512. By default, from the checksum file beside it."},
		{Name: "CNI_STORAGE_URL_BASE", Steps: release, Secret: true, kind: list(&s.CNI.Mirrors, archiveURL),
			Doc: "Mirrors of the CNI plugins, which are at `BASE/VERSION/PREFIX` and `VERSION.tgz`."},
		{Name: "CNI_VERSION", Steps: release, kind: one(&r.cniVersion, word), Doc: "That `VERSION`."},
		{Name: "CNI_TAR_PREFIX", Steps: release, kind: one(&r.cniPrefix, word),
			Doc: "That `PREFIX`. By default `cni-plugins-linux-ARCH-`."},
		{Name: "CNI_HASH", Steps: release, kind: one(&s.CNI.Hash, ParseHash),
			Doc: "The archive's hash. By default, from the checksum file beside it."},
		{Name: "MASTER_DISK", Role: Masters, Steps: step.Set{step.Disks, step.Services},
			kind: one(&r.Disks.Master, stableDevice),
			Doc: "The disk for etcd and the master's own keys, under `/dev/disk/by-id`. " +
				"It is awaited. By default `google-master-pd`, if that is there."},
		{Name: "MASTER_VOLUME", Role: Masters, Steps: step.Set{step.Disks, step.Services},
			kind: custom(Text, r.readVolume),
			Doc:  "The ID of an EBS volume that the master attaches to itself, and takes for `MASTER_DISK`."},
		{Name: "NODE_LOCAL_SSDS_EPHEMERAL", Steps: step.Set{step.Disks}, Default: "false",
			kind: boolean(&r.Disks.Ephemeral),
			Doc:  "Local SSDs back the kubelet's and containerd's directories, striped if there are several."},
		{Name: "FORMAT_NONZERO_DISKS", Steps: disks, Default: "false", kind: boolean(&r.Disks.FormatNonzero),
			Doc: "A disk with no signature counts as blank even if it does not read as zeros, " +
				"as with a new encrypted EBS volume."},
		{Name: "K8S_USER_STARTUP_SCRIPT", Attribute: "k8s-user-startup-script", Steps: script, Secret: true,
			kind: custom(Text, r.readScript),
			Doc:  "A script to run last, once per boot."},
		{Name: "K8S_USER_STARTUP_SCRIPT_TIMEOUT", Steps: script, Default: "5m",
			kind: one(&r.Script.Timeout, durationFrom(minTimeout)), Doc: "Its time limit."},
	}
}
