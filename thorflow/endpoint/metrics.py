"""What Prometheus reads."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from thorflow.endpoint.follower import Follower
from thorflow.endpoint.unsure import UnsureInputs


class Metrics(Collector):
    def __init__(self, follower: Follower, unsure: UnsureInputs | None) -> None:
        self._follower = follower
        self._unsure = unsure
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self.requests = Counter(
            "thorflow_requests", "Requests to /predict.", ["status"], registry=registry
        )
        self.seconds = Histogram(
            "thorflow_request_seconds", "The time to answer one.", registry=registry
        )
        self.predictions = Counter(
            "thorflow_predictions", "Images or rows answered.", ["model"], registry=registry
        )
        self.batches = Histogram(
            "thorflow_batch_size",
            "Samples that the model took at once.",
            buckets=(1, 2, 4, 8, 16, 64, 1024),
            registry=registry,
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        served = self._follower.served
        model = GaugeMetricFamily("thorflow_model", "The version that answers.", labels=["model"])
        model.add_metric([served.predictor.name], 1)
        yield model
        is_following = self._follower.problem() is None
        yield GaugeMetricFamily("thorflow_following", "0 if that may be stale.", is_following)
        distance = GaugeMetricFamily(
            "thorflow_drift_distance", "From the validation data, 0 to 1.", labels=["signal"]
        )
        drifted = GaugeMetricFamily(
            "thorflow_drifted", "1 if that is large, and no chance.", labels=["signal"]
        )
        for name, signal in served.drift.signals.items():
            if reading := signal.read():
                distance.add_metric([name], reading.distance)
                drifted.add_metric([name], reading.has_drifted)
        yield from (distance, drifted)
        if self._unsure:
            yield GaugeMetricFamily("thorflow_unsure_kept", "Inputs to label.", self._unsure.kept)
