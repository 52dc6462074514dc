"""offkilter in Airflow. A DAG file calls `build_dag` for a pipeline, or `build_reaper`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offkilter_airflow.dag import build_dag
    from offkilter_airflow.reaper import build_reaper

__all__ = ["build_dag", "build_reaper"]

_MODULES = {"build_dag": "dag", "build_reaper": "reaper"}


def __getattr__(name: str) -> Any:
    # Importing Airflow fixes its settings, and the commands that start one have to choose those first.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
