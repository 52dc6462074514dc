"""What training leaves behind for scoring: a customer's part in `models.state`, and the fleet's in `Fleet`."""

from datetime import date
from typing import Self

from pydantic import Field, model_validator

from offkilter.anomaly.detectors import detectors
from offkilter.anomaly.history.channels import Channel
from offkilter.anomaly.significance.calibration import Calibration
from offkilter.series.batch import Row
from offkilter.series.forecasting.pool import Pool
from offkilter.series.stored import StoredModel


class CustomerState(StoredModel, extra="allow"):
    """Each detector's state is an extra field, under its name."""

    outliers: list[date]
    memory_digest: str = Field(alias="lessons")
    daily_maxima: list[float] = Field([], alias="evidence")  # each recent day's highest negative log p-value

    @model_validator(mode="after")
    def _with_detector_states(self) -> Self:
        assert self.model_extra is not None
        for name, detector in detectors().items():
            if detector.state:
                self.model_extra[name] = detector.state.validate_python(self.model_extra.get(name, {}))
        return self


class MetricState(StoredModel):
    channels: list[Channel]  # the value comes first
    customer: CustomerState | None = None  # the first metric holds it


class Fleet(StoredModel):
    """Dictionaries are keyed by `Channel.key`."""

    trained_through: date | None = None
    customers: int = 0  # that it learnt from
    events: list[date] = Field([])  # days on which much of the fleet was unusual
    pools: dict[str, Pool] = Field({})
    tail_scales: dict[str, list[float]] = Field({})  # by `Statistics.key`
    calibration: Calibration = Calibration()

    def pool(self, channel: Channel) -> Pool:
        return self.pools.get(channel.key) or Pool()


def state_of(row: Row) -> MetricState:
    return MetricState.model_validate_json(row["state"])
