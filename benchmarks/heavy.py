"""stompede alone, under loads that try its memory budget, beside a client that waits for each receipt."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing.connection import Connection as Pipe
from uuid import uuid4

from brokers import MIB, Broker
from results import Figure, Measure
from wire import Connection, Headers, frame
from workloads import Plan, Workload

LARGE = "x" * MIB
SMALL = "x" * 100
# What the load has started in the background also counts.
AFTERMATH_SECONDS = 2
PAUSE_BETWEEN_SENDS = 0.005

# Gets a broker that has just started, and how many times the usual number of messages to use.
# It first prepares, and then returns the part that is measured.
Scenario = Callable[[Broker, int], Callable[[], object]]


def send(broker: Broker, destinations: list[str], body: str, headers: Headers | None = None) -> None:
    with closing(broker.connect()) as client:
        for destination in destinations:
            client.write([frame("SEND", {"destination": destination} | (headers or {}), body)])
        client.request("DISCONNECT", {})


def subscribe_all(broker: Broker, subscriptions: list[Headers]) -> Connection:
    """Makes the subscriptions on one connection. They must not get a message yet."""
    client = Connection(broker.port, {"client-id": str(uuid4())})
    *others, last = ({"id": str(number)} | headers for number, headers in enumerate(subscriptions))
    client.write(frame("SUBSCRIBE", headers) for headers in others)
    client.request("SUBSCRIBE", last)
    return client


def consumer(broker: Broker, headers: Headers) -> Connection:
    return subscribe_all(broker, [{"ack": "client-individual"} | headers])


def durably(number: int) -> Headers:
    return {"destination": "/topic/all", "durable-subscription-name": f"s{number}"}


def restart(broker: Broker, times: int) -> Callable[[], object]:
    expires = str(round(1000 * time.time()) + 86_400_000)
    send(broker, [f"/queue/q{number}" for number in range(600)] * times, LARGE, {"expires": expires})
    broker.kill()
    broker.start()
    return lambda: None


def selectors_over_a_large_message(broker: Broker, times: int) -> Callable[[], object]:
    send(broker, ["/queue/a"] * times, LARGE * 10)
    return lambda: [consumer(broker, {"destination": "/queue/a", "selector": f"k > {n}"}) for n in range(100)]


def hold_and_leave(holders: list[Connection], messages: int) -> None:
    for holder in holders:
        holder.skip(messages)
    for holder in holders:
        holder.close()


def durable_subscribers_leave(broker: Broker, times: int) -> Callable[[], object]:
    holders = [consumer(broker, durably(number)) for number in range(50)]
    send(broker, ["/topic/all"] * 20 * times, LARGE)
    return partial(hold_and_leave, holders, 20 * times)


def workers_leave(broker: Broker, times: int) -> Callable[[], object]:
    send(broker, ["/queue/a"] * 1100 * times, LARGE)
    # By default, a connection may hold 256 MiB that it has not acknowledged.
    return lambda: hold_and_leave([consumer(broker, {"destination": "/queue/a"}) for _ in range(4)], 250)


def huge_bodies(broker: Broker, times: int) -> Callable[[], object]:
    body = LARGE * 50

    def send_all() -> None:
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda _: send(broker, ["/queue/a"] * times, body), range(10)))

    return send_all


def wildcard_over_large_messages(broker: Broker, times: int) -> Callable[[], object]:
    send(broker, [f"/queue/q.{number}" for number in range(600)] * times, LARGE)
    return lambda: consumer(broker, {"destination": "/queue/q.*", "activemq.prefetchSize": "1"})


def wildcards_over_many_queues(broker: Broker, times: int) -> Callable[[], object]:
    send(broker, [f"/queue/q.{number}" for number in range(20_000)] * times, SMALL)
    wildcard = {"destination": "/queue/q.*", "activemq.prefetchSize": "1"}
    return lambda: hold_and_leave([consumer(broker, wildcard) for _ in range(100)], 1)


def commit_with_fan_out(broker: Broker, times: int) -> Callable[[], object]:
    with closing(subscribe_all(broker, [durably(number) for number in range(1000)])) as subscriber:
        subscriber.request("DISCONNECT", {})

    def commit() -> None:
        with closing(broker.connect()) as client:
            step = frame("SEND", {"destination": "/topic/all", "transaction": "t"}, SMALL)
            client.write([frame("BEGIN", {"transaction": "t"}), *[step] * 4000 * times])
            client.request("COMMIT", {"transaction": "t"})

    return commit


def many_consumers(broker: Broker, times: int, option: Callable[[int], Headers]) -> Callable[[], object]:
    def consume() -> None:
        count = 10_000 * times
        subscriptions = [{"destination": "/queue/a"} | option(number) for number in range(10_000)]
        with closing(subscribe_all(broker, subscriptions)) as client, closing(broker.connect()) as sender:
            sends = (frame("SEND", {"destination": "/queue/a", "k": str(n % 10_000)}) for n in range(count))
            sender.write(sends)
            client.skip(count)

    return consume


SCENARIOS: dict[str, Scenario] = {
    "Restart with 600 queues of 1 MiB": restart,
    "100 selectors over 10 MiB": selectors_over_a_large_message,
    "50 durable subscribers leave": durable_subscribers_leave,
    "4 workers leave": workers_leave,
    "10 senders of 50 MiB": huge_bodies,
    "A wildcard over 600 queues of 1 MiB": wildcard_over_large_messages,
    "100 wildcards over 20,000 queues": wildcards_over_many_queues,
    "A COMMIT to 1,000 subscriptions": commit_with_fan_out,
    "10,000 selectors": partial(many_consumers, option=lambda number: {"selector": f"k = '{number}'"}),
    "10,000 exclusive consumers": partial(many_consumers, option=lambda _: {"activemq.exclusive": "true"}),
}


def send_until_stopped(port: int, pipe: Pipe) -> None:
    """Answers with the longest wait for a receipt. Its process is its own, so the load cannot hold it up."""
    longest = 0.0
    with closing(Connection(port)) as client:
        pipe.send(None)
        while not pipe.poll(PAUSE_BETWEEN_SENDS):
            began = time.monotonic()
            client.request("SEND", {"destination": "/queue/bystander"}, SMALL)
            longest = max(longest, time.monotonic() - began)
    pipe.send(longest)


def run(broker: Broker, _: Plan, title: str, scenario: Scenario, times: int) -> Iterator[Figure]:
    work = scenario(broker, times)
    ours, theirs = multiprocessing.Pipe()
    bystander = multiprocessing.Process(target=send_until_stopped, args=(broker.port, theirs), daemon=True)
    bystander.start()
    theirs.close()
    ours.recv()
    began, written_before = time.monotonic(), broker.written_mib()
    clients = work()
    seconds = time.monotonic() - began
    time.sleep(AFTERMATH_SECONDS)
    ours.send(None)
    title = title if times == 1 else f"{title}, {times} times the messages"
    yield Measure(f"{title}: another client's longest wait (ms)"), 1000 * ours.recv()
    yield Measure(f"{title}: peak memory (MiB)"), broker.peak_memory_mib()
    yield Measure(f"{title}: written (MiB)"), broker.written_mib() - written_before
    yield Measure(f"{title}: takes (s)"), seconds
    del clients


def fixed_cost(broker: Broker, plan: Plan, thing: str, headers: Callable[[int], Headers]) -> Iterator[Figure]:
    """The memory that each of many subscriptions of one connection adds."""
    count = 10_000
    time.sleep(plan.seconds)
    idle = broker.memory_mib()
    with closing(subscribe_all(broker, [headers(number) for number in range(count)])):
        time.sleep(plan.seconds)
        yield Measure(f"Memory of {thing} (KiB)"), 1024 * (broker.memory_mib() - idle) / count


FIXED_COSTS: dict[str, Callable[[int], Headers]] = {
    "a consumer of a shared queue": lambda _: {"destination": "/queue/a"},
    "a consumer with its own selector": lambda n: {"destination": "/queue/a", "selector": f"k = '{n}'"},
    "a queue with its consumer": lambda n: {"destination": f"/queue/q{n}"},
    "a subscription to its own topic": lambda n: {"destination": f"/topic/t{n}"},
}


def workloads(times: int) -> list[Workload]:
    return [
        partial(run, title=title, scenario=scenario, times=times) for title, scenario in SCENARIOS.items()
    ]


USUAL, TENFOLD = workloads(1), workloads(10)
COSTS: list[Workload] = [partial(fixed_cost, thing=thing, headers=it) for thing, it in FIXED_COSTS.items()]
