"""django-stomp, which sends ActiveMQ's and RabbitMQ's options at once. Arguments: HOST PORT USER PASSWORD."""

# The libraries are in an environment of their own, which mypy does not see.
# mypy: disable-error-code="import-not-found"

import queue
import sys
from typing import Any

from django.conf import settings

host, port, user, password = sys.argv[1:]
settings.configure(
    STOMP_SERVER_HOST=host, STOMP_SERVER_PORT=port, STOMP_SERVER_USER=user, STOMP_SERVER_PASSWORD=password
)

# The library reads the settings as it is imported.
from django_stomp.builder import build_listener, build_publisher  # noqa: E402
from django_stomp.execution import start_processing  # noqa: E402

inbox: queue.Queue[Any] = queue.Queue()


def listen(destination: str, **options: object) -> Any:
    listener = build_listener(destination, **options)
    listener.start(inbox.put, wait_forever=False)
    return listener


def expect(body: dict[str, str], destination: str) -> Any:
    payload = inbox.get(timeout=10)
    if (payload.body, payload.headers["destination"]) != (body, destination):
        sys.exit(f"expected {body} from {destination}, got {payload}")
    return payload


publisher = build_publisher()
publisher.start()

# Its NACK gives up at once, and the message goes where its RabbitMQ options say.
worker, undertaker = listen("/queue/work"), listen("/queue/DLQ.work")
publisher.send({"text": "héllo"}, "/queue/work")
expect({"text": "héllo"}, "/queue/work").ack()
with publisher.do_inside_transaction():
    publisher.send({"text": "poison"}, "/queue/work")
expect({"text": "poison"}, "/queue/work").nack()
expect({"text": "poison"}, "/queue/DLQ.work").ack()
worker.close()
undertaker.close()

# A durable subscription collects while its listener is away.
durable = {"durable_topic_subscription": True, "client_id": "archive"}
listen("/topic/news", **durable).close()
publisher.send({"text": "kept"}, "/topic/news")
archive = listen("/topic/news", **durable)
expect({"text": "kept"}, "/topic/news").ack()
archive.close()

# Before it consumes from a virtual topic's queue, it subscribes to the topic as RabbitMQ would need.
billing = "/queue/Consumer.billing.VirtualTopic.orders"
start_processing(billing, "builtins.print", is_testing=True, return_listener=True).close()
publisher.send({"text": "order"}, "/topic/VirtualTopic.orders")
consumer = listen(billing)
expect({"text": "order"}, billing).ack()
consumer.close()
publisher.close()
