#!/bin/sh
# Until a purge, dpkg takes a new installation for an upgrade, which enables
# nothing. So the link stays as long as the configuration does.
set -eu

if [ "$1" = purge ] || [ "$1" = 0 ]; then
	rm -f /etc/systemd/system/multi-user.target.wants/nodeagent.service
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
