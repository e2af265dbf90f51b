"""stompman, speaking STOMP 1.2 with asyncio. Arguments: HOST PORT USER PASSWORD."""

import asyncio
import sys

import stompman

inbox: asyncio.Queue[stompman.AckableMessageFrame] = asyncio.Queue()


async def expect(body: str, headers: dict[str, str]) -> stompman.AckableMessageFrame:
    message = await asyncio.wait_for(inbox.get(), timeout=10)
    if message.body.decode() != body or not headers.items() <= message.headers.items():
        sys.exit(f"expected {body!r} with {headers}, got {message}")
    return message


async def main(host: str, port: str, user: str, password: str) -> None:
    server = stompman.ConnectionParameters(host, int(port), user, password)
    async with stompman.Client([server], connect_retry_attempts=1) as client:
        async with client.begin() as transaction:
            await transaction.send("héllo".encode(), "/queue/work", headers={"path": "C:\\temp"})
        work = await client.subscribe_with_manual_ack("/queue/work", inbox.put)
        await (await expect("héllo", {"path": "C:\\temp"})).ack()

        # The library hides a RECEIPT's headers, so the sender names the job itself.
        schedule = {"AMQ_SCHEDULED_DELAY": "2000", "schedule-id": "job-1"}
        await client.send(b"later", "/queue/work", headers=schedule, receipt_timeout=10)
        job = {"scheduledJobId": "job-1"}

        jobs = await client.subscribe_with_manual_ack("/temp-queue/jobs", inbox.put, ack="auto")
        browse = {"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": "/temp-queue/jobs"}
        await client.send(b"", "/topic/ActiveMQ.Scheduler.Management", headers=browse)
        await expect("later", job | {"original-destination": "/queue/work"})

        await (await expect("later", job | {"destination": "/queue/work"})).nack()
        await (await expect("later", job | {"redelivered": "true", "JMSXDeliveryCount": "2"})).ack()
        await work.unsubscribe()
        await jobs.unsubscribe()


asyncio.run(main(*sys.argv[1:]))
