"""stomp.py, speaking STOMP 1.2 with heart-beats. Arguments: HOST PORT USER PASSWORD."""

import queue
import sys

import stomp
from stomp.utils import Frame


class Inbox(stomp.ConnectionListener):
    def __init__(self) -> None:
        self.messages: queue.Queue[Frame] = queue.Queue()
        self.receipts: queue.Queue[Frame] = queue.Queue()

    def on_message(self, frame: Frame) -> None:
        self.messages.put(frame)

    def on_receipt(self, frame: Frame) -> None:
        self.receipts.put(frame)

    def on_error(self, frame: Frame) -> None:
        print(frame, file=sys.stderr)

    def expect(self, body: str, headers: dict[str, str]) -> Frame:
        message = self.messages.get(timeout=10)
        if message.body != body or not headers.items() <= message.headers.items():
            sys.exit(f"expected {body!r} with {headers}, got {message}")
        return message


host, port, user, password = sys.argv[1:]
inbox = Inbox()
client = stomp.Connection12([(host, int(port))], heartbeats=(1000, 1000))
client.set_listener("inbox", inbox)
client.connect(user, password, wait=True)

client.send("/queue/work", "héllo", headers={"path": "C:\\temp"})
client.subscribe("/queue/work", id="work", ack="client-individual")
client.ack(inbox.expect("héllo", {"path": "C:\\temp"}).headers["ack"])

client.send("/queue/work", "later", AMQ_SCHEDULED_DELAY=2000, receipt="scheduled")
job = {"scheduledJobId": inbox.receipts.get(timeout=10).headers["scheduledJobId"]}

client.subscribe("/temp-queue/jobs", id="jobs")
client.send(
    "/topic/ActiveMQ.Scheduler.Management",
    "",
    headers={"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": "/temp-queue/jobs"},
)
inbox.expect("later", job | {"subscription": "jobs", "original-destination": "/queue/work"})

client.nack(inbox.expect("later", job | {"subscription": "work"}).headers["ack"])
retry = inbox.expect("later", job | {"redelivered": "true", "JMSXDeliveryCount": "2"})
client.ack(retry.headers["ack"], receipt="done")
inbox.receipts.get(timeout=10)
client.disconnect()
