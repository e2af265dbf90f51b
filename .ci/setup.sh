#!/usr/bin/env bash
# Installs what the checks need, apart from Rust, Python and Node.js.
set -euo pipefail
cd "$(dirname "$0")/.."

clients=(ruby-stomp libnet-stomp-perl php-cli php-stomp telnet)
linters=(shellcheck rubocop libperl-critic-perl php-codesniffer)
image=(buildah iproute2 jq procps)

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade \
  "${clients[@]}" "${linters[@]}" "${image[@]}"

stomp-spec-tests/clients/install.sh
# Beside the clients, so that mypy sees the libraries that the scripts import.
stomp-spec-tests/clients/.venv/bin/pip install --quiet --requirement .ci/requirements.txt
