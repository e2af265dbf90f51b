"""What the machine is, and the most that its disk allows a durable broker."""

import os
import platform
import re
import subprocess
import tempfile
import time
from itertools import cycle
from pathlib import Path

RECORD_BYTES = 1100
RECORDS_IN_FILE = 64 * 1024
SYNC_LATENCY = "1 record to a sync, p99 (ms)"


def sync_rate(records: int) -> str:
    """The name of that figure."""
    return f"{records:,} to a sync (records/s)"


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    listing = subprocess.check_output(["df", "--output=fstype", tempfile.gettempdir()], text=True)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory / 2**30:.0f} GiB, {platform.system()} {platform.release()}, {listing.split()[-1]}"
    )


def disk_limits(seconds: float) -> dict[str, float]:
    """Overwriting is the cheapest durable write, since it changes no metadata."""
    with tempfile.TemporaryFile(buffering=0) as file:
        # In small writes, or the kernel may cache it in large pieces and later sync each one whole.
        record = os.urandom(RECORD_BYTES)
        for _ in range(RECORDS_IN_FILE):
            file.write(record)
        os.fsync(file)
        times = {records: time_syncs(file.fileno(), records, seconds) for records in (1, 32, 1024)}
    rates = {sync_rate(records): records * len(each) / sum(each) for records, each in times.items()}
    return rates | {SYNC_LATENCY: 1000 * sorted(times[1])[len(times[1]) * 99 // 100]}


def time_syncs(file: int, records: int, seconds: float) -> list[float]:
    batch = os.urandom(records * RECORD_BYTES)
    offsets = cycle(range(0, RECORDS_IN_FILE * RECORD_BYTES, len(batch)))
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or not times:
        os.pwrite(file, batch, next(offsets))
        os.fdatasync(file)
        times.append(time.perf_counter() - began)
    return times
