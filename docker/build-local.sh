#!/usr/bin/env bash
# Builds the Dockerfile with buildah as the image `stompede`, without pulling an image.
# A nearly empty image stands in for the builder, with this machine's compilers and cargo's
# downloads mounted into it. Needs root, and a Linux whose /bin and /lib are links into /usr.
# Arguments go to `buildah bud`.
set -euo pipefail
cd "$(dirname "$0")/.."
buildah() { docker/buildah.sh "$@"; }

cargo fetch --locked

stand_in=$(buildah from scratch)
root=$(buildah mount "$stand_in")
for link in bin lib lib64; do ln -s "usr/$link" "$root/$link"; done
mkdir "$root/tmp"
buildah config --env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true "$stand_in"
buildah commit --quiet --rm "$stand_in" stompede-stand-in

# The OCI format has no HEALTHCHECK.
buildah bud --format docker --pull-never --file docker/Dockerfile --tag stompede \
  --build-arg BUILDER=localhost/stompede-stand-in \
  --volume /usr:/usr:ro \
  --volume /etc/alternatives:/etc/alternatives:ro \
  --volume /etc/ssl/certs:/etc/ssl/certs:ro \
  --volume "$(rustc --print sysroot):/rust:ro" \
  --volume "${CARGO_HOME:-$HOME/.cargo}:/cargo" \
  "$@" .
buildah rmi stompede-stand-in
