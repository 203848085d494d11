#!/bin/sh
# dpkg says "remove" and rpm 0, unless this is an upgrade. The node's own units run on.
set -eu

if { [ "$1" = remove ] || [ "$1" = 0 ]; } && [ -d /run/systemd/system ]; then
	systemctl stop nodeagent.service
	# A master's controller is the same binary. Other hosts have no such unit.
	! systemctl --quiet is-active nodeagent-controller.service || systemctl stop nodeagent-controller.service
fi
