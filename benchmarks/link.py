"""The same load within one stompede, and across a link to a second."""

from collections.abc import Iterator

from brokers import Broker, Stompede, running
from results import Figure, Measure
from workloads import FLOWS, Plan, typical_rate


def flows(near: Broker, plan: Plan) -> Iterator[Figure]:
    local = {measure: typical_rate(near, plan, flags) for measure, flags in FLOWS.items()}

    class Linked(Stompede):
        def launch(self) -> None:
            config = self.directory / "stompede.toml"
            config.write_text(f'[[link]]\nurl = "stomp://127.0.0.1:{near.port}"\n')
            self.environment["STOMPEDE_CONFIG"] = str(config)
            super().launch()

    with running(Linked) as far:
        for measure, flags in FLOWS.items():
            across = typical_rate(near, plan, f"{flags} --consumer-address 127.0.0.1:{far.port}")
            yield Measure(f"Within one broker: {measure.name}"), local[measure]
            yield Measure(f"Across a link: {measure.name}"), across
