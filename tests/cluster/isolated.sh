#!/bin/sh
# Runs a command that starts Ray, with a network that has only loopback, and processes of its own.
# Ray would otherwise listen on every interface, and look for its address by way of a public host.
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 PATH="$PATH:/usr/sbin"
exec unshare --map-root-user --net --pid --fork --mount-proc --kill-child \
    sh -c 'ip link set lo up && "$@"' sh "$@"
