#!/usr/bin/env bash
# Lints every tracked file that is in a language other than Rust.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/stomp-spec-tests/clients/.venv/bin:$PATH

# lint EXTENSION COMMAND...
lint() {
  echo "$1: ${*:2}"
  git ls-files -z "*.$1" | xargs -0 --no-run-if-empty "${@:2}"
}

lint sh shellcheck .ci/run
lint py ruff check --no-cache --config .ci/ruff.toml
lint py ruff format --no-cache --config .ci/ruff.toml --check
# stomp.py has no annotations.
lint py mypy --strict --cache-dir target/mypy --follow-untyped-imports --untyped-calls-exclude stomp
lint '*js' npx --yes oxlint@1.97.0 --deny-warnings
lint rb rubocop --cache false --config .ci/rubocop.yml
lint pl perlcritic --stern
lint php phpcs --standard=PSR12
