#!/usr/bin/env bash
# buildah, set up to need no engine or overlay mounts, with its images under target/.
set -euo pipefail
storage=$(realpath -m "$(dirname "$0")/../target/buildah")
export BUILDAH_ISOLATION=chroot
exec buildah --storage-driver vfs --root "$storage/root" --runroot "$storage/run" "$@"
