#!/bin/bash
# Builds the Dockerfile's two targets with buildah, as kernelwire and kernelwire:gpu. The base is a
# bootstrapped Debian, so that no container registry is needed. `make image-test` runs this.
set -euo pipefail
cd "$(dirname "$0")/../.."

base=localhost/kernelwire-test-base

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
    container=$(buildah from scratch)
    root=$(buildah mount "$container")
    debootstrap --variant=minbase bookworm "$root"
    rm -r "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*
    # pip trusts what this host trusts, in case a proxy stands before the package index.
    cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$root/etc/host-authorities.pem"
    buildah config --env PIP_CERT=/etc/host-authorities.pem \
        --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --rm "$container" "$base"
fi

# The OCI format has no health checks.
build=(buildah build --format docker --layers --pull-never --build-arg "BASE=$base")
"${build[@]}" --tag kernelwire .
"${build[@]}" --tag kernelwire:gpu --target gpu .
