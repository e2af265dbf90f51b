"""stomp.py sends through a failover, and then finds each message once. Arguments: HOST:PORT..."""

import queue
import sys
from contextlib import suppress

import stomp
from stomp.exception import StompException
from stomp.utils import Frame

SENDS_AFTER_FAILOVER = 30


class Events(stomp.ConnectionListener):
    def __init__(self) -> None:
        self.frames: queue.Queue[Frame | None] = queue.Queue()

    def on_message(self, frame: Frame) -> None:
        self.frames.put(frame)

    def on_receipt(self, frame: Frame) -> None:
        self.frames.put(frame)

    def on_disconnected(self) -> None:
        self.frames.put(None)


def connect() -> tuple[stomp.Connection12, Events]:
    hosts = [(host, int(port)) for host, port in (address.split(":") for address in sys.argv[1:])]
    while True:
        client = stomp.Connection12(hosts, reconnect_attempts_max=-1, reconnect_sleep_max=0.5)
        events = Events()
        client.set_listener("events", events)
        # A broker that is dying may still accept the connection.
        with suppress(StompException, OSError):
            client.connect(wait=True)
            return client, events


def is_confirmed(client: stomp.Connection12, events: Events, text: str) -> bool:
    with suppress(StompException, OSError):
        # With the id, the broker knows a message that it had stored but not confirmed.
        client.send("/queue/work", text, headers={"_AMQ_DUPL_ID": text, "receipt": text})
        return events.frames.get() is not None
    return False


client, events = connect()
sent, last = 0, None
while sent != last:
    if is_confirmed(client, events, str(sent)):
        sent += 1
    else:
        client, events = connect()
        last = sent + SENDS_AFTER_FAILOVER

client.send("/queue/work", "end")
client.subscribe("/queue/work", id="work")
for expected in [*map(str, range(sent)), "end"]:
    message = events.frames.get()
    if message is None or message.body != expected:
        sys.exit(f"expected {expected}, got {message}")
client.disconnect()
