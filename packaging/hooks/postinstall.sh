#!/bin/sh
# dpkg says "configure", with the old version if there is one. rpm gives the number of versions installed.
set -eu

case "$1:${2:-}" in
configure: | 1:)
	# Not started: this is a builder VM, which must not become a node.
	systemctl --no-reload enable nodeagent.service
	;;
esac
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart nodeagent.service
fi
