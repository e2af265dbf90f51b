"""The same load within one stompede, and across a link to a second."""

from collections.abc import Iterator

from brokers import Broker, Stompede, running
from results import Figure, Measure
from workloads import FLOWS, Plan, typical_rate


def linked_to(near: Broker) -> type[Broker]:
    class Linked(Stompede):
        def launch(self) -> None:
            config = self.directory / "stompede.toml"
            config.write_text(f'[[link]]\nurl = "stomp://127.0.0.1:{near.port}"\n')
            self.environment["STOMPEDE_CONFIG"] = str(config)
            super().launch()

    return Linked


def flows(alone: Broker, plan: Plan) -> Iterator[Figure]:
    for measure, flags in FLOWS.items():
        yield Measure(f"Within one broker: {measure.name}"), typical_rate(alone, plan, flags)
        # New ones, since senders that outrun a link leave a store that is busy giving space back.
        with running(Stompede) as near, running(linked_to(near)) as far:
            across = typical_rate(near, plan, f"{flags} --consumer-address 127.0.0.1:{far.port}")
        yield Measure(f"Across a link: {measure.name}"), across
