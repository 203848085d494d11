#!/bin/sh
# Writes the packages, their SBOMs and licence notices, and the checksums of all to a directory, for make packages.
# If SIGNING_KEY names an SSH key, it signs the checksums.
# One commit and one Go release give the same bytes, wherever and whenever.
set -eu
umask 022
export LC_ALL=C

# An empty value comes from a shell variable that was not set, and must not give an unsigned release.
if [ -n "${SIGNING_KEY+given}" ] && [ ! -r "$SIGNING_KEY" ]; then
	echo "SIGNING_KEY: cannot read \"$SIGNING_KEY\"; give the path of an SSH key" >&2
	exit 1
fi

mkdir -p "$1"
dist=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"
cp -r packaging/hooks packaging/nfpm.yaml "$work"

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 1)}
# For dpkg and rpm, v1.2.0-rc.1 must sort before v1.2.0, and v1.2.0-3-gabcdef after it.
PACKAGE_VERSION=$(echo "$VERSION" | sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/-dirty$/+dirty/; s/-/~/; s/-/./g')
MAINTAINER=${MAINTAINER:-nodeagent}
export SOURCE_DATE_EPOCH PACKAGE_VERSION MAINTAINER GOOS=linux GOARCH

# The archive names no directory, so that unpacking it at / changes none that is there.
tarball() {
	mkdir -p root/etc/systemd/system/multi-user.target.wants
	ln -s /usr/lib/systemd/system/nodeagent.service root/etc/systemd/system/multi-user.target.wants/
	find root ! -type d -printf '%P\n' | sort >files
	tar -C root --files-from=files --format=gnu --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--use-compress-program='gzip -n' -cf "out/nodeagent_${PACKAGE_VERSION}_linux_$GOARCH.tar.gz"
}

for GOARCH in $ARCHES; do
	rm -rf "$work/root"
	make --silent install DESTDIR="$work/root" PREFIX=/usr VERSION="$VERSION"
	gzip -9n "$work"/root/usr/share/man/*/*
	name=$work/out/nodeagent_${PACKAGE_VERSION}_linux_$GOARCH
	cp "$work/root/usr/share/nodeagent/sbom.cdx.json" "$name.cdx.json"
	cp "$work/root/usr/share/nodeagent/third-party-notices.txt" "$name.notices.txt"
	for format in $FORMATS; do
		case $format in
		tar.gz) (cd "$work"; tarball) ;;
		*) (cd "$work" && "$NFPM" package --packager "$format" --target out >/dev/null) ;;
		esac
	done
done

(cd "$work/out" && sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .)
signed='not signed, because SIGNING_KEY was not given'
if [ -n "${SIGNING_KEY:-}" ]; then
	ssh-keygen -q -Y sign -n nodeagent-release -f "$SIGNING_KEY" "$work/out/SHA256SUMS"
	signed=signed
fi
# An earlier build's signature would not match the new checksums.
rm -f "$dist/SHA256SUMS.sig"
mv "$work"/out/* "$dist"
cat "$dist/SHA256SUMS"
echo "The release is $signed." >&2
