"""The detectors. Calibration and scoring both run this list; `interface` says what one supplies."""

from offkilter.anomaly.detectors.interface import Detector
from offkilter.registry import Registry

# A name is also the key of that detector's state in the store, and must not change.
DETECTORS = Registry[Detector](
    "A detector",
    {
        "series": "offkilter.anomaly.detectors.series:DETECTOR",
        "bursts": "offkilter.anomaly.detectors.bursts:DETECTOR",
        "peaks": "offkilter.anomaly.detectors.peaks:DETECTOR",
        "mixes": "offkilter.anomaly.detectors.mix:DETECTOR",
        "prices": "offkilter.anomaly.detectors.prices:DETECTOR",
    },
)


def detectors() -> dict[str, Detector]:
    return {name: DETECTORS[name] for name in DETECTORS.addresses}


def undirected_kinds() -> dict[str, str]:
    return {kind: verb for detector in detectors().values() for kind, verb in detector.undirected_kinds.items()}
