"""Types into telnet on a terminal, as a person would. Arguments: HOST PORT USER PASSWORD."""

import sys

import pexpect

host, port, user, password = sys.argv[1:]
telnet = pexpect.spawn("telnet", [host, port], encoding="utf-8", timeout=10)
telnet.logfile_read = sys.stderr


def type_frame(*lines: str, body: str = "") -> None:
    """Enter ends each line. Ctrl-@ ends the frame, and telnet sends it at the next Enter."""
    telnet.send("\r".join([*lines, "", body]))
    telnet.sendcontrol("@")
    telnet.send("\r")


def expect(command: str, *lines: str, body: str = "") -> dict[str, str]:
    # The terminal echoes what was typed, with NUL as ^@, so a real NUL comes from the broker.
    telnet.expect_exact("\0")
    screen = str(telnet.before).replace("\r\n", "\n")
    _, found, frame = screen.rpartition(f"{command}\n")
    head, _, seen_body = frame.partition("\n\n")
    if not found or seen_body != body or not set(lines) <= set(head.splitlines()):
        sys.exit(f"expected {command} with {lines} and {body!r}, got {screen!r}")
    return dict(line.split(":", 1) for line in head.splitlines())


telnet.expect_exact("Escape character is")
type_frame("CONNECT", f"login:{user}", f"passcode:{password}")
expect("CONNECTED")

type_frame("SEND", "destination:/queue/work", "path:C:\\temp", body="héllo")
type_frame("SUBSCRIBE", "destination:/queue/work", "ack:client")
hello = expect("MESSAGE", "path:C:\\temp", body="héllo")
type_frame("ACK", f"message-id:{hello['message-id']}")

type_frame("SEND", "destination:/queue/work", "AMQ_SCHEDULED_DELAY:2s", "receipt:1", body="later")
job = "scheduledJobId:" + expect("RECEIPT", "receipt-id:1")["scheduledJobId"]

type_frame("SUBSCRIBE", "destination:/temp-queue/jobs")
type_frame(
    "SEND",
    "destination:/topic/ActiveMQ.Scheduler.Management",
    "AMQ_SCHEDULER_ACTION:BROWSE",
    "reply-to:/temp-queue/jobs",
)
expect("MESSAGE", job, "original-destination:/queue/work", body="later")

fired = expect("MESSAGE", job, "destination:/queue/work", body="later")
type_frame("NACK", f"message-id:{fired['message-id']}")
retry = expect("MESSAGE", job, "redelivered:true", "JMSXDeliveryCount:2", body="later")
type_frame("ACK", f"message-id:{retry['message-id']}")

type_frame("DISCONNECT", "receipt:2")
expect("RECEIPT", "receipt-id:2")
telnet.expect_exact("Connection closed by foreign host")
