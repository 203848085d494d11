#!/bin/sh
# Takes the place of Kubernetes' script of this name, as an instance's startup-script.
# It ends when the node is healthy, and takes --push as that one did.
exec nodeagent boot "$@"
