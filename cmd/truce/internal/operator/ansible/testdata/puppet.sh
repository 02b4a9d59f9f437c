#!/bin/sh
# Stands in for ansible-playbook: passes on the events that a test writes to a pipe.
set -eu
cd "$(dirname "$KUBECONFIG")"
printf '%s\n' "$@" >args
echo "output of a run"
# Only a kill of the whole process group ends this child, and so closes its pipe.
mkfifo child
(trap '' TERM && exec 3>&- >/dev/null 2>&1 && exec 4<>child && mkfifo events && exec cat events >passed) &
wait
cat passed >&3
