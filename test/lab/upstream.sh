#!/bin/bash
# upstream.sh DIR ARCH lays out the binaries in DIR/bin under DIR/www/HOST/PATH, as upstream publishes them.
# Each section names the source of its layout. Do not copy a path or a hash from internal/upstream.
set -euo pipefail
dir=$1 arch=$2
bin=$dir/bin

enter() {
	mkdir -p "$dir/www/$1"
	cd "$dir/www/$1"
}

sum() {
	sha256sum <"$1" | cut -d' ' -f1
}

# archive RELEASE FOLDER FILE... prints a .tar.gz that has the release's files in FOLDER.
archive() {
	tar -C "$bin/$1/" --transform "s,^,$2/," -c "${@:3}" | gzip -1
}

# published FILE AMD64 ARM64 adds a line to DIR/hashes, with the real file's SHA-256 and that of the stand-in.
published() {
	if [ "$arch" = amd64 ]; then real=$2; else real=$3; fi
	echo "$real $(sum "$1")" >>"$dir/hashes"
}

# kubernetes/kops, pkg/assets/assetdata. A checksum file holds the bare hash.
enter "dl.k8s.io/release/v1.37.2/bin/linux/$arch"
for name in kubelet kube-proxy kube-apiserver kube-controller-manager kube-scheduler kubectl; do
	ln -s "$bin/kubernetes-1.37.2/$name" .
	printf %s "$(sum $name)" >$name.sha256
done

# containerd's Makefile, target release.
enter github.com/containerd/containerd/releases/download/v2.4.2
name=containerd-2.4.2-linux-$arch.tar.gz
archive containerd-2.4.2 bin containerd containerd-shim-runc-v2 ctr >"$name"
sha256sum "$name" >"$name.sha256sum"

# runc's script/release_build.sh and script/release_sign.sh. One signed checksum file covers every architecture.
enter github.com/opencontainers/runc/releases/download/v1.5.4
cp "$bin/runc-1.5.4/runc" "runc.$arch"
echo 'another architecture' >runc.386
cat >runc.sha256sum <<END
-----BEGIN PGP SIGNED MESSAGE-----
Hash: SHA256

$(sha256sum runc.386 "runc.$arch")
-----BEGIN PGP SIGNATURE-----

$(head -c 48 /dev/zero | base64)
-----END PGP SIGNATURE-----
END

# The plugins' .github/workflows/release.yaml. The hashes are in kubernetes/kops, pkg/assets/assetdata/cni-1.9.yaml.
enter github.com/containernetworking/plugins/releases/download/v1.9.1
name=cni-plugins-linux-$arch-v1.9.1.tgz
tar -C "$bin/cni-1.9.1/" -c . | gzip -1 >"$name"
sha256sum "$name" >"$name.sha256"
published "$name" \
	b98f74a0f8522f0a83867178729c1aa70f2158f90c45a2ca8fa791db1c76b303 \
	56171987d3947707c3563db2f4001bccaf50fd63468611b9f3cbecb1375ee7ec

# etcd's scripts/build-binary.sh and scripts/release.sh. One checksum file covers every platform.
for version in 3.5.37 3.6.17 3.7.4; do
	enter github.com/etcd-io/etcd/releases/download/v$version
	archive etcd-$version "etcd-v$version-linux-$arch" etcd etcdctl etcdutl >"etcd-v$version-linux-$arch.tar.gz"
	echo 'another platform' >etcd-v$version-darwin-amd64.zip
	sha256sum etcd-* >SHA256SUMS
done

# The credential providers are stand-ins, which fail if the kubelet runs them.
stand_in() {
	printf '#!/bin/sh\necho "%s is a stand-in" >&2\nexit 1\n' "$1" >"$1"
}

# kubernetes/k8s.io, artifacts/manifests/k8s-staging-provider-aws/v1.37.0.yaml.
enter "artifacts.k8s.io/binaries/cloud-provider-aws/v1.37.0/linux/$arch"
name=ecr-credential-provider-linux-$arch
stand_in "$name"
sum "$name" >"$name.sha256"
published "$name" \
	842e0fd8159f5ed8df2f38e6521e1e4f0a1ee80cf1e1ac119bbf20bf9c20681c \
	dd4748d167b0167cd4a66779dbbe4964e17a29a076aaa3d2b63cfc36ae84b52c

# kubernetes/k8s.io, artifacts/manifests/k8s-staging-provider-gcp/v35.0.0.yaml. It lists no checksum file.
enter "artifacts.k8s.io/binaries/cloud-provider-gcp/v35.0.0/auth-provider-gcp/linux/$arch"
stand_in auth-provider-gcp
published auth-provider-gcp \
	b5852509ab5c950485794afd49a3fd1c3d6166db988c15b683d2373b7055300f \
	510aee27ef32a27b76e461e9084719365210d56166057b37db290a72dfecbffa
