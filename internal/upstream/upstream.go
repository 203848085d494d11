// Package upstream lists everything that the project takes from other projects: the downloads that go into a VM
// image, and the container images that the agent deploys. It holds only data.
//
// The agent and the tests read this file. The provisioning script, the Packer template and docs/images.md have
// sections that make generate writes from it. Each entry's Source says what shows that the entry exists. Do not
// change a version, hash or tag without such a source: a Git tag alone does not show that a file was published.
package upstream

import (
	"maps"
	"slices"
)

// Download is a file that the provisioning script downloads.
type Download struct {
	Name string
	// Variable is the prefix of the script's variables for this download, such as RUNC for RUNC_URL.
	Variable string
	// Versions have no leading v. Only etcd has more than one, oldest first.
	Versions []string
	// The file's URL is Base/Path. A mirror replaces Base. Path and Checksums may contain ${version}, ${arch}
	// and ${binary}.
	Base, Path string
	// Checksums is the path under Base of the checksum file that upstream publishes, if there is one.
	Checksums string
	// SHA256 holds the pinned hashes by architecture. A pinned hash is used instead of the checksum file.
	SHA256 map[string]string
	Source string
}

// Version returns the newest of the versions.
func (d Download) Version() string { return d.Versions[len(d.Versions)-1] }

// The downloads.
var (
	Kubernetes = Download{
		Name: "Kubernetes", Variable: "KUBERNETES", Versions: []string{"1.37.2"},
		Base:      "https://dl.k8s.io/release",
		Path:      "v${version}/bin/linux/${arch}/${binary}",
		Checksums: "v${version}/bin/linux/${arch}/${binary}.sha256",
		Source: "The tag of the Go module k8s.io/kubernetes. kubernetes/kops shows the layout for releases up to " +
			"1.36, in pkg/assets/assetdata. The names of this release's files are not confirmed.",
	}
	Containerd = Download{
		Name: "containerd", Variable: "CONTAINERD", Versions: []string{"2.4.2"},
		Base:      "https://github.com/containerd/containerd/releases/download",
		Path:      "v${version}/containerd-${version}-linux-${arch}.tar.gz",
		Checksums: "v${version}/containerd-${version}-linux-${arch}.tar.gz.sha256sum",
		Source: "The tag of its Go module, and the release target of the Makefile at that tag. " +
			"The names of this release's files are not confirmed.",
	}
	Runc = Download{
		Name: "runc", Variable: "RUNC", Versions: []string{"1.5.4"},
		Base:      "https://github.com/opencontainers/runc/releases/download",
		Path:      "v${version}/runc.${arch}",
		Checksums: "v${version}/runc.sha256sum",
		Source: "The tag of its Go module, and CHANGELOG.md and script/release_build.sh at that tag. " +
			"The names of this release's files are not confirmed. containerd 2.4.2 recommends 1.5.2 or later.",
	}
	CNIPlugins = Download{
		Name: "CNI plugins", Variable: "CNI_PLUGINS", Versions: []string{"1.9.1"},
		Base:      "https://github.com/containernetworking/plugins/releases/download",
		Path:      "v${version}/cni-plugins-linux-${arch}-v${version}.tgz",
		Checksums: "v${version}/cni-plugins-linux-${arch}-v${version}.tgz.sha256",
		SHA256: map[string]string{
			"amd64": "b98f74a0f8522f0a83867178729c1aa70f2158f90c45a2ca8fa791db1c76b303",
			"arm64": "56171987d3947707c3563db2f4001bccaf50fd63468611b9f3cbecb1375ee7ec",
		},
		Source: "kubernetes/kops, pkg/assets/assetdata/cni-1.9.yaml, has the files and their hashes. " +
			"The plugins' .github/workflows/release.yaml shows the checksum file.",
	}
	// Masters run the last version of etcd. The others are the steps by which older data is upgraded.
	Etcd = Download{
		Name: "etcd", Variable: "ETCD", Versions: []string{"3.5.37", "3.6.17", "3.7.4"},
		Base:      "https://github.com/etcd-io/etcd/releases/download",
		Path:      "v${version}/etcd-v${version}-linux-${arch}.tar.gz",
		Checksums: "v${version}/SHA256SUMS",
		Source: "The tags of the Go module go.etcd.io/etcd/server/v3, and scripts/build-binary.sh and " +
			"scripts/release.sh on etcd's main branch. The names of these releases' files are not confirmed.",
	}
	ECRProvider = Download{
		Name: "ECR credential provider", Variable: "ECR_PROVIDER", Versions: []string{"1.37.0"},
		Base:      "https://artifacts.k8s.io/binaries/cloud-provider-aws",
		Path:      "v${version}/linux/${arch}/ecr-credential-provider-linux-${arch}",
		Checksums: "v${version}/linux/${arch}/ecr-credential-provider-linux-${arch}.sha256",
		SHA256: map[string]string{
			"amd64": "842e0fd8159f5ed8df2f38e6521e1e4f0a1ee80cf1e1ac119bbf20bf9c20681c",
			"arm64": "dd4748d167b0167cd4a66779dbbe4964e17a29a076aaa3d2b63cfc36ae84b52c",
		},
		Source: "kubernetes/k8s.io, artifacts/manifests/k8s-staging-provider-aws/v1.37.0.yaml.",
	}
	GCPProvider = Download{
		Name: "GCP credential provider", Variable: "GCP_PROVIDER", Versions: []string{"35.0.0"},
		Base: "https://artifacts.k8s.io/binaries/cloud-provider-gcp",
		Path: "v${version}/auth-provider-gcp/linux/${arch}/auth-provider-gcp",
		SHA256: map[string]string{
			"amd64": "b5852509ab5c950485794afd49a3fd1c3d6166db988c15b683d2373b7055300f",
			"arm64": "510aee27ef32a27b76e461e9084719365210d56166057b37db290a72dfecbffa",
		},
		Source: "kubernetes/k8s.io, artifacts/manifests/k8s-staging-provider-gcp/v35.0.0.yaml, " +
			"which lists no checksum file.",
	}
	// Only the Packer template asks for the SSM agent, and only for Debian on AWS.
	SSMAgent = Download{
		Name: "AWS SSM agent", Variable: "SSM_AGENT", Versions: []string{"latest"},
		Base:   "https://s3.amazonaws.com/ec2-downloads-windows/SSMAgent",
		Path:   "${version}/debian_${arch}/amazon-ssm-agent.deb",
		Source: "The installation steps in the AWS Systems Manager user guide, which name no checksum file.",
	}
)

// Downloads returns all the downloads.
func Downloads() []Download {
	return []Download{Kubernetes, Containerd, Runc, CNIPlugins, Etcd, ECRProvider, GCPProvider, SSMAgent}
}

// Packages are the packages that the provisioning script always installs from the distribution.
const Packages = "ca-certificates curl iproute2 iptables nftables conntrack e2fsprogs dbus chrony"

// Image is a container image.
type Image struct {
	Name, Repository string
	// Tag is the tag of an image that serves every Kubernetes release.
	Tag string
	// Tags replaces Tag for an image that follows Kubernetes. Each key is the first minor version that uses the tag.
	Tags   map[int]string
	Source string
}

// Reference returns REPOSITORY:TAG, for an image that has one tag.
func (i Image) Reference() string { return i.Repository + ":" + i.Tag }

// For returns REPOSITORY:TAG for a minor version of Kubernetes. Of several tags, it takes the newest that is not meant
// for a later version.
func (i Image) For(minor int) string {
	if minors := slices.Sorted(maps.Keys(i.Tags)); len(minors) > 0 {
		later, _ := slices.BinarySearch(minors, minor+1)
		i.Tag = i.Tags[minors[max(later-1, 0)]]
	}
	return i.Reference()
}

// sidecarSource is the Source of most CSI sidecars.
const sidecarSource = "kubernetes/kops, in its manifest of the EBS driver."

// The container images.
var (
	Pause = Image{
		Name: "pause", Repository: "registry.k8s.io/pause", Tag: "3.10.2",
		Source: "The default of kubeadm 1.37.2, in cmd/kubeadm/app/constants, and of containerd 2.4.2.",
	}
	CoreDNS = Image{
		Name: "CoreDNS", Repository: "registry.k8s.io/coredns/coredns", Tag: "v1.14.6",
		Source: "The default of kubeadm 1.37.2, in cmd/kubeadm/app/constants.",
	}
	AWSController = Image{
		Name: "AWS cloud controller", Repository: "registry.k8s.io/provider-aws/cloud-controller-manager",
		Tags: map[int]string{
			30: "v1.30.8", 31: "v1.31.5", 32: "v1.32.1", 33: "v1.33.0", 34: "v1.34.0", 35: "v1.35.2", 36: "v1.36.1",
			37: "v1.37.0",
		},
		Source: "kubernetes/k8s.io, registry.k8s.io/images/k8s-staging-provider-aws/images.yaml.",
	}
	GCEController = Image{
		Name: "GCE cloud controller", Repository: "registry.k8s.io/cloud-provider-gcp/cloud-controller-manager",
		Tags: map[int]string{30: "v30.0.0", 32: "v32.2.5", 33: "v33.1.1", 35: "v35.0.0", 37: "v37.0.1"},
		Source: "kubernetes/k8s.io, registry.k8s.io/images/k8s-staging-cloud-provider-gcp/images.yaml. " +
			"For v37.0.1, KubeOne's list of images, which pins that tag by its digest.",
	}
	OpenStackController = Image{
		Name:       "OpenStack cloud controller",
		Repository: "registry.k8s.io/provider-os/openstack-cloud-controller-manager",
		Tags: map[int]string{
			30: "v1.30.0", 31: "v1.31.1", 32: "v1.32.0", 33: "v1.33.0", 34: "v1.34.1", 35: "v1.35.0", 36: "v1.36.0",
			37: "v1.37.1",
		},
		Source: "kubernetes/k8s.io, registry.k8s.io/images/k8s-staging-provider-os/images.yaml. " +
			"For v1.37.1, KubeOne's list of images, which pins that tag by its digest.",
	}
	NetworkPolicies = Image{
		Name: "kube-network-policies", Repository: "registry.k8s.io/networking/kube-network-policies", Tag: "v1.1.1",
		Source: "install.yaml on its main branch.",
	}
	MetricsServer = Image{
		Name: "metrics-server", Repository: "registry.k8s.io/metrics-server/metrics-server",
		Tags:   map[int]string{30: "v0.7.2", 31: "v0.8.1", 34: "v0.9.0"},
		Source: "Its Helm chart and that chart's changelog. Its README says which Kubernetes each release needs.",
	}
	EBSDriver = Image{
		Name: "EBS CSI driver", Repository: "registry.k8s.io/provider-aws/aws-ebs-csi-driver", Tag: "v1.64.0",
		Source: "The list of images in its README.",
	}
	GCEDiskDriver = Image{
		Name:       "Persistent Disk CSI driver",
		Repository: "registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver", Tag: "v1.26.0",
		Source: "Its deploy/kubernetes/images/stable-master.",
	}
	// Releases before v1.32.0 would need OpenStack's credentials on every node.
	CinderDriver = Image{
		Name: "Cinder CSI driver", Repository: "registry.k8s.io/provider-os/cinder-csi-plugin",
		Tags:   map[int]string{30: "v1.32.0", 33: "v1.33.0", 34: "v1.34.1", 35: "v1.35.0", 36: "v1.36.0"},
		Source: "kubernetes/cloud-provider-openstack, in manifests/cinder-csi-plugin at each of these tags.",
	}
	CSIProvisioner = Image{
		Name: "CSI provisioner", Repository: "registry.k8s.io/sig-storage/csi-provisioner", Tag: "v6.3.0",
		Source: "The Helm charts of the NFS CSI driver and of Rook.",
	}
	CSIAttacher = Image{
		Name: "CSI attacher", Repository: "registry.k8s.io/sig-storage/csi-attacher", Tag: "v4.11.0",
		Source: sidecarSource,
	}
	CSIResizer = Image{
		Name: "CSI resizer", Repository: "registry.k8s.io/sig-storage/csi-resizer", Tag: "v2.1.0",
		Source: sidecarSource,
	}
	CSIRegistrar = Image{
		Name: "CSI registrar", Repository: "registry.k8s.io/sig-storage/csi-node-driver-registrar", Tag: "v2.16.0",
		Source: sidecarSource,
	}
	Autoscaler = Image{
		Name: "cluster-autoscaler", Repository: "registry.k8s.io/autoscaling/cluster-autoscaler",
		Tags: map[int]string{
			30: "v1.30.7", 31: "v1.31.5", 32: "v1.32.7", 33: "v1.33.5", 34: "v1.34.4", 35: "v1.35.1", 36: "v1.36.0",
			37: "v1.37.0",
		},
		Source: "kubernetes/kops, in the versions of pkg/model/components/clusterautoscaler.go.",
	}
)

// Images returns all the container images.
func Images() []Image {
	return []Image{
		Pause, CoreDNS, AWSController, GCEController, OpenStackController, NetworkPolicies, MetricsServer,
		EBSDriver, GCEDiskDriver, CinderDriver, CSIProvisioner, CSIAttacher, CSIResizer, CSIRegistrar, Autoscaler,
	}
}
