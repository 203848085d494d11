#!/bin/sh
# Makes a Debian 12 machine into an image for masters and nodes. Run it as root, last:
#
#   provision.sh DIR
#
# DIR holds nodeagent's .deb, and may hold images/*.tar (container images to
# preload) and kube-env.d/*.yaml (defaults for every instance).
set -eu
umask 022

files=${1:?usage: provision.sh DIR}
: "${KUBERNETES_VERSION:=v1.34.3}"
: "${KUBERNETES_URL:=https://dl.k8s.io/release}"
# Either of these may be set to nothing. mdadm stripes local SSDs.
: "${PAUSE_IMAGE=registry.k8s.io/pause:3.10.1}"
: "${EXTRA_PACKAGES=mdadm}"

work=$(mktemp -d)
policy=/usr/sbin/policy-rc.d
own_policy=
trap 'rm -rf "$work" $own_policy' EXIT

install_packages() {
	missing=
	for package in ca-certificates curl containerd runc containernetworking-plugins \
		iproute2 iptables nftables conntrack e2fsprogs etcd-server etcd-client $EXTRA_PACKAGES; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
	done
	if [ -n "$missing" ]; then
		# Debian starts what it installs, and etcd would leave its data in the image.
		if [ ! -e $policy ]; then
			own_policy=$policy
			printf '#!/bin/sh\nexit 101\n' >$policy
			chmod +x $policy
		fi
		apt-get -q update
		# shellcheck disable=SC2086 # it is a list
		DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends $missing
		apt-get clean
	fi
	dpkg --install "$files"/*.deb
	# The agent starts these where they are wanted, once it has configured them.
	systemctl --quiet disable etcd.service containerd.service
}

install_kubernetes() {
	for name in kubelet kube-proxy kube-apiserver kube-controller-manager kube-scheduler; do
		if [ "$("/opt/kubernetes/bin/$name" --version 2>/dev/null)" != "Kubernetes $KUBERNETES_VERSION" ]; then
			download "$name" /opt/kubernetes/bin
		fi
	done
	[ -x /usr/local/bin/kubectl ] || download kubectl /usr/local/bin
}

download() {
	url=$KUBERNETES_URL/$KUBERNETES_VERSION/bin/linux/$(dpkg --print-architecture)/$1
	echo "Downloading $url"
	curl -fsSL --retry 3 -o "$work/$1" "$url"
	sum=$(curl -fsSL --retry 3 "$url.sha256")
	echo "$sum  $work/$1" | sha256sum --check --quiet
	install -D "$work/$1" "$2/$1"
}

# It is kept as an archive, from which the agent restores it when a local SSD has been wiped.
pull_pause() {
	systemctl start containerd.service
	ctr images pull --hosts-dir /etc/containerd/certs.d "$PAUSE_IMAGE" >/dev/null
	mkdir -p /opt/kubernetes/images
	ctr images export /opt/kubernetes/images/pause.tar "$PAUSE_IMAGE"
	ctr images remove --sync "$PAUSE_IMAGE" >/dev/null
	systemctl stop containerd.service
	echo "PAUSE_IMAGE: '$PAUSE_IMAGE'" >/etc/nodeagent/kube-env.d/00-pause.yaml
}

# copy DIR FILE... copies those of the files that exist.
copy() {
	dir=$1
	shift
	for file; do
		[ ! -e "$file" ] || install -D -m 644 -t "$dir" "$file"
	done
}

forget_this_machine() {
	rm -rf /var/lib/cloud/instance /var/lib/cloud/instances
	rm -f /etc/ssh/ssh_host_*_key /etc/ssh/ssh_host_*_key.pub /var/lib/dbus/machine-id
	# Empty, not absent: systemd would take that for a first boot, and enable etcd again.
	: >/etc/machine-id
}

install_packages
install_kubernetes
[ -z "$PAUSE_IMAGE" ] || pull_pause
copy /opt/kubernetes/images "$files"/images/*.tar
copy /etc/nodeagent/kube-env.d "$files"/kube-env.d/*.yaml
forget_this_machine
nodeagent doctor --image
