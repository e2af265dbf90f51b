"""stompede on a PostgreSQL server of its own, which has Debian's build and the default settings."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import workloads
from brokers import MIB, Broker, Stompede, unused_port
from load import Load, bench
from results import Figure, Measure
from workloads import FLOWS, Plan, typical_rate

STEADY_RATE = 20_000
QUARTER_RUNS = 10


def programs() -> Path | None:
    return max((path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)


class OnPostgres(Stompede):
    @staticmethod
    def missing() -> list[str]:
        return Stompede.missing() + ([] if programs() else ["Debian's package postgresql"])

    def launch(self) -> None:
        port = unused_port()
        if os.geteuid() == 0:
            shutil.chown(self.directory, "postgres")
        self.run_as_owner("initdb", "--auth=trust", "--username=postgres", "cluster")
        options = f"--options=-p {port} -h 127.0.0.1 -k ''"
        self.run_as_owner("pg_ctl", "start", "--wait", "--pgdata=cluster", "--log=cluster.log", options)
        self.environment["STOMPEDE_STORE_URL"] = f"postgres://postgres@127.0.0.1:{port}/postgres"
        super().launch()

    def kill(self) -> None:
        super().kill()
        if (self.directory / "cluster/postmaster.pid").exists():
            self.run_as_owner("pg_ctl", "stop", "--pgdata=cluster", "--mode=immediate")

    def run_as_owner(self, program: str, *arguments: str) -> None:
        # PostgreSQL refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        command = [f"{programs()}/{program}", *arguments]
        subprocess.run(command, cwd=self.directory, user=user, check=True, capture_output=True)

    def disk_mib(self) -> float:
        """Of the store's table."""
        with build_opener(ProxyHandler({})).open(f"http://{self.http}/api/admin/overview") as response:
            return int(json.load(response)["disk_bytes"]) / MIB


def durable_flows(broker: Broker, plan: Plan) -> Iterator[Figure]:
    for measure, flags in FLOWS.items():
        if measure.name.startswith("Durable"):
            yield Measure(f"On PostgreSQL: {measure.name}", "higher"), typical_rate(broker, plan, flags)


def backlog_and_bloat(broker: Broker, plan: Plan) -> Iterator[Figure]:
    bench(broker, "/queue/old --count 1 --consumers 0")
    with Load(broker, f"--rate {STEADY_RATE} {plan.duration(4 * QUARTER_RUNS)}") as load:
        for quarter in range(1, 5):
            peak, end = 0.0, time.monotonic() + QUARTER_RUNS * plan.seconds
            while time.monotonic() < end:
                peak = max(peak, broker.disk_mib())
                time.sleep(0.5)
            yield (
                Measure(f"On PostgreSQL: the table's peak in quarter {quarter} of a steady load (MiB)"),
                peak,
            )
        yield Measure("On PostgreSQL: messages in that load"), load.report()["received"]["count"]
    filled = bench(broker, f"{workloads.FILL} --count {plan.size}")
    yield Measure("On PostgreSQL: backlog: fill (msg/s)"), filled["sent"]["per_second"]
    drained = bench(broker, f"{workloads.DRAIN} --count {plan.size}")
    yield Measure("On PostgreSQL: backlog: drain (msg/s)"), drained["received"]["per_second"]
