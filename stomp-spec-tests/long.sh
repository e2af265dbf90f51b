#!/usr/bin/env bash
# The long form of the tests in docs/guarantees.md. Needs root, what .ci/setup.sh installs, and cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --profile long
export STOMPEDE_BINARY=$PWD/target/long/stompede

SIMULATION_SEEDS=0..100000 DAMAGE_CASES=2000 \
  cargo test --profile long --lib -- --nocapture simulation::every damage_anywhere
CRASH_ROUNDS=1000 POWER_CUT_ROUNDS=200 STORM_ROUNDS=3000 BYTE_PAUSE=1m SOAK_TIME=1h \
  cargo test --profile long -p stomp-spec-tests --test faults -- --include-ignored --nocapture
fuzz/run.sh
