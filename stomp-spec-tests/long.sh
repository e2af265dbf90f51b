#!/usr/bin/env bash
# The long form of the tests in docs/guarantees.md. Needs root, what .ci/setup.sh installs, and cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --profile long
export STOMPEDE_BINARY=$PWD/target/long/stompede

faults() {
  cargo test --profile long -p stomp-spec-tests --test faults -- --include-ignored --nocapture "$@"
}

# It takes an hour and little of the machine, so it runs beside the others.
SOAK_TIME=1h faults soak >target/long/soak.log 2>&1 &
soak=$!
trap 'pkill -P "$soak" || true' EXIT

CRASH_ROUNDS=1000 POWER_CUT_ROUNDS=200 STORM_ROUNDS=3000 BYTE_PAUSE=1m faults --skip soak
SIMULATION_SEEDS=0..100000 DAMAGE_CASES=2000 \
  cargo test --profile long --lib -- --nocapture simulation::every damage_anywhere
fuzz/run.sh
tail --pid "$soak" --follow target/long/soak.log
wait "$soak"
