#!/bin/sh
# Makes the layers of the stand-ins for the suite's images, each as OUT/NAME.tar.
#
#   layers.sh OUT DEBIAN PROGRAMS ETCD COREDNS
#
# DEBIAN is a root with the tools that tests run in pods, and PROGRAMS holds those that were built for the suite.
set -eu
umask 022
out=$1 debian=$2 programs=$3 etcd=$4 coredns=$5

# layer NAME starts one, in a directory of its own.
layer() {
	mkdir -p "$out/$1"
	cd "$out/$1"
}

# applets DIR links to every program that busybox stands for.
applets() {
	mkdir -p "$1"
	for name in $("$debian/usr/bin/busybox" --list); do
		[ "$name" = busybox ] || ln -s /bin/busybox "$1/$name"
	done
}

layer busybox
applets bin
cp "$debian/usr/bin/busybox" bin/
cp "$debian/usr/bin/bash-static" bin/bash
rm bin/sh
# Tests go by the wording of busybox's shell. They also pass variables with a dash in their names, which
# its makers' build hands on, as bash does, and Debian's drops.
cat >bin/sh <<-'SH'
	#!/bin/bash
	while read -rd '' variable; do
		[[ ${variable%%=*} != *[-.]* ]] || exec -a /bin/sh /bin/bash "$@"
	done </proc/$$/environ
	exec -a /bin/sh /bin/busybox "$@"
SH
chmod +x bin/sh
mkdir -p etc root home var usr/bin
mkdir -m 1777 tmp
ln -s /bin/busybox usr/bin/env
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/home:/bin/false\n' >etc/passwd
printf 'root:x:0:\nnobody:x:65534:\n' >etc/group

layer tools
applets opt/busybox
mkdir -p usr/bin usr/share/nginx/html etc/nginx uploads
ln -s bash usr/bin/sh
cp "$debian/etc/passwd" "$debian/etc/group" etc/
echo 'user-defined-in-image:x:1000:1000::/:/bin/sh' >>etc/passwd
printf 'user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n' >>etc/group
echo 'Welcome to nginx!' >usr/share/nginx/html/index.html
echo 'events {} http { access_log /dev/stdout; server { listen 80; root /usr/share/nginx/html; } }' >etc/nginx/nginx.conf
chroot "$debian" openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 3650 -keyout - 2>/dev/null >localhost.key
cp localhost.key localhost.crt

layer agnhost
cp "$programs/agnhost" .
ln -s agnhost agnhost-2

for animal in kitten nautilus; do
	layer $animal
	printf '{\n  "image": "%s.jpg"\n}\n' $animal >data.json
	# A test mounts it as a volume, and looks for the system that the real one is built on.
	mkdir etc
	echo 'NAME="a stand-in for Alpine Linux"' >etc/os-release
done

layer nonewprivs
install -D -m 4755 "$programs/nonewprivs" usr/local/bin/nnp

layer sample-apiserver
cp "$programs/sample-apiserver" .

layer etcd
install -D "$etcd" usr/local/bin/etcd

layer coredns
cp "$coredns" coredns

cd "$out"
for dir in */; do
	tar -C "$dir" -cf "${dir%/}.tar" .
	rm -r "$dir"
done
tar -C "$debian" -cf debian.tar --exclude='./dev/*' --exclude=./var/lib/dpkg --exclude=./var/cache .
