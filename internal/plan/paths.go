package plan

// Names that more than one package knows.
const (
	Containerd    = "containerd.service"
	Kubelet       = "kubelet.service"
	FirewallTable = "inet nodeagent"
)

// Paths that more than one package knows.
const (
	ConfigDir = "/etc/kubernetes"
	PKIDir    = ConfigDir + "/pki"
	CABundle  = PKIDir + "/ca-certificates.crt"
	Firewall  = ConfigDir + "/firewall.nft"

	KubeletConfig = ConfigDir + "/kubelet-config.yaml"

	AdminKubeconfig     = ConfigDir + "/admin.kubeconfig"
	AgentKubeconfig     = ConfigDir + "/nodeagent.kubeconfig"
	BootstrapKubeconfig = ConfigDir + "/bootstrap.kubeconfig"
	ProxyKubeconfig     = ConfigDir + "/kube-proxy.kubeconfig"

	MasterKubeletKubeconfig = ConfigDir + "/kubelet.kubeconfig"

	// The kubelet writes these itself.
	KubeletKubeconfig = "/var/lib/kubelet/kubeconfig"
	KubeletPKIDir     = "/var/lib/kubelet/pki"
	KubeletClientCert = KubeletPKIDir + "/kubelet-client-current.pem"

	ContainerdConfig = "/etc/containerd/config.toml"

	UnitDir     = "/etc/systemd/system"
	StateDir    = "/var/lib/nodeagent"
	ReleaseDir  = "/opt/kubernetes"
	ImageDir    = ReleaseDir + "/images"
	MasterMount = "/mnt/disks/master-pd"
)
