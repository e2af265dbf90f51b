"""What every broker is asked to do. Each workload gets a broker that has just started."""

import resource
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from statistics import median

from brokers import Broker
from load import bench
from machine import SYNC_LATENCY, sync_rate
from results import Figure, Measure
from wire import Connection

FILL_SECONDS = 60
TRANSIENT = "--transient --in-flight 0 --ack auto"
FILL = "/queue/backlog --senders 32 --consumers 0"
DRAIN = "/queue/backlog --senders 0"
DISTANT_JOBS = "--senders 4 --consumers 0 --size 200 --delay 1h --spread 24h"


@dataclass(frozen=True)
class Plan:
    # Messages in a backlog. The numbers of jobs, queues and connections follow from it.
    size: int
    # Of one timed run.
    seconds: float

    def duration(self, runs: int = 1) -> str:
        return f"--duration {max(1, round(1000 * runs * self.seconds))}ms"


Workload = Callable[[Broker, Plan], Iterator[Figure]]


def rate(name: str, records_to_a_sync: int | None = None) -> Measure:
    return Measure(name, "higher", sync_rate(records_to_a_sync) if records_to_a_sync else None)


FLOWS = {
    rate("Transient queue (msg/s)"): f"{TRANSIENT} --size 100",
    rate("Transient topic to 10 (deliveries/s)"): f"{TRANSIENT} --size 100 --topic --consumers 10",
    rate("Durable, one receipt at a time (msg/s)", 1): "--in-flight 1",
    rate("Durable, 32 senders, one at a time each (msg/s)", 32): "--in-flight 1 --senders 32 --consumers 4",
    rate("Durable, 256 receipts in flight (msg/s)", 1024): "--in-flight 256 --senders 4 --consumers 4",
}

SHAPES = {
    rate("Transient queue, 16 KiB (msg/s)"): f"{TRANSIENT} --size 16KiB",
    rate("Transient queue, 20 headers (msg/s)"): f"{TRANSIENT} --size 300 --extra-headers 20",
    rate("Transient queue, 8 to 8, 2 KiB (msg/s)"): f"{TRANSIENT} --size 2KiB --senders 8 --consumers 8",
    rate("Transient topic to 3, 4 KiB (deliveries/s)"): f"{TRANSIENT} --size 4KiB --topic --consumers 3",
    rate("Durable, 64 bytes, 100 in flight (msg/s)"): "--size 64 --in-flight 100",
    rate("Durable, 64 KiB, 16 in flight (msg/s)"): "--size 64KiB --in-flight 16 --prefetch 100",
    rate("Durable, 100 to 20, 8 headers (msg/s)"): (
        "--size 500 --extra-headers 8 --senders 100 --consumers 20 --in-flight 4 --prefetch 50"
    ),
}


def typical_rate(broker: Broker, plan: Plan, flags: str) -> float:
    """The median of three runs, after one that warms up the peers' compilers."""
    _, *runs = (bench(broker, f"{flags} {plan.duration()}") for _ in range(4))
    return median(run["received"]["per_second"] for run in runs)


def flow(broker: Broker, plan: Plan) -> Iterator[Figure]:
    for measure, flags in FLOWS.items():
        yield measure, typical_rate(broker, plan, flags)
    steady = bench(broker, f"--rate 1000 --in-flight 64 {plan.duration(runs=3)}")
    yield Measure("Durable at 1,000 msg/s, p99 (ms)", "lower", SYNC_LATENCY), steady["latency_ms"]["p99"]


def shapes(broker: Broker, plan: Plan) -> Iterator[Figure]:
    for measure, flags in SHAPES.items():
        yield measure, typical_rate(broker, plan, flags)


def backlog(broker: Broker, plan: Plan) -> Iterator[Figure]:
    filled = bench(broker, f"{FILL} --count {plan.size} --duration {FILL_SECONDS}s")["sent"]
    yield Measure(f"Backlog: stored within {FILL_SECONDS} s, of {plan.size:,}"), filled["count"]
    yield rate("Backlog: fill (msg/s)", 1024), filled["per_second"]
    yield Measure("Backlog: memory (MiB)", "lower"), broker.memory_mib()
    broker.kill()
    yield Measure("Backlog: restart after kill -9 (s)", "lower"), broker.start()
    drained = bench(broker, f"{DRAIN} --count {filled['count']}")["received"]
    yield rate("Backlog: drain (msg/s)"), drained["per_second"]


def jobs(broker: Broker, plan: Plan) -> Iterator[Figure]:
    accepted = bench(broker, f"{DISTANT_JOBS} --count {plan.size} --duration {FILL_SECONDS}s")["sent"]
    yield Measure(f"Jobs: stored within {FILL_SECONDS} s, of {plan.size:,}"), accepted["count"]
    yield rate("Jobs accepted (a second)", 1024), accepted["per_second"]
    soon = "--rate 1000 --in-flight 64 --size 200 --ack auto --delay 2s --spread 3s"
    fired = bench(broker, f"{soon} {plan.duration(runs=5)}")
    yield Measure("Lateness of jobs, p99 (ms)", "lower"), fired["latency_ms"]["p99"]


def memory(broker: Broker, plan: Plan) -> Iterator[Figure]:
    time.sleep(plan.seconds)
    idle = broker.memory_mib()
    with subscribers(broker, plan.size // 200) as connections:
        time.sleep(plan.seconds)
        each = 1024 * (broker.memory_mib() - idle) / len(connections)
    yield Measure("Memory per subscribed connection (KiB)", "lower"), each
    yield Measure("Idle memory (MiB)", "lower"), idle


@contextmanager
def subscribers(broker: Broker, wanted: int) -> Iterator[list[Connection]]:
    """Each on a topic of its own. There are fewer if the limit on open files demands it."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        connections = []
        for index in range(min(wanted, files - 100)):
            connections.append(stack.enter_context(closing(broker.connect())))
            connections[-1].subscribe(f"/topic/own.{index}")
        yield connections
