"""Spark's memory settings for a job whose work is in Python. EMR's own give nearly all memory to the JVM."""

import re

from offkilter_airflow.clusters.emr.config import EmrConfig

_EXECUTOR_CORES = 4
_GB_PER_CORE = {"d": 4, "g": 4, "i": 4, "m": 4, "r": 8, "x": 8, "z": 8}  # by a family's first letter
_LEAST_GB_PER_CORE = 2
_METAL_CORES = 48  # the smallest bare-metal size
_USABLE = 0.93  # of a node's nominal memory; Graviton nodes report the least
_SYSTEM_SHARE, _SYSTEM_MOST_GB = 0.25, 8  # what EMR keeps back from YARN
_DRIVER_SHARE, _DRIVER_MOST_GB = 1 / 3, 6
_HEAP_SHARE = 0.45  # the rest is overhead, which is where YARN counts Python's memory


def _shape(instance_type: str) -> tuple[int, float]:
    """Cores, and the GB that YARN can hand out."""
    size = re.search(r"(\d*)xl", instance_type.partition(".")[2])
    cores = 4 * int(size[1] or 1) if size else _METAL_CORES
    nominal = cores * _GB_PER_CORE.get(instance_type[0], _LEAST_GB_PER_CORE)
    return cores, nominal * _USABLE - min(nominal * _SYSTEM_SHARE, _SYSTEM_MOST_GB)


def _memory(role: str, gigabytes: float) -> dict[str, str]:
    heap = int(gigabytes * 1024 * _HEAP_SHARE)
    return {f"spark.{role}.memory": f"{heap}m", f"spark.{role}.memoryOverhead": f"{int(gigabytes * 1024) - heap}m"}


def sized_settings(config: EmrConfig, *, barrier: bool = False) -> dict[str, str]:
    """Every type of node has room for an executor on each 4 of its cores, beside the driver."""
    shapes = [_shape(name) for name in (*config.core_types, *config.task_types)]
    if config.id:  # its nodes are not known, and few are smaller than this
        shapes = [_shape("m5.xlarge")]
    driver = min(_DRIVER_MOST_GB, *(memory * _DRIVER_SHARE for _, memory in shapes))
    executor = min((memory - driver) / (cores // _EXECUTOR_CORES) for cores, memory in shapes)
    settings = _memory("driver", driver) | _memory("executor", executor)
    settings["spark.executor.cores"] = str(_EXECUTOR_CORES)
    if not config.id:
        fleets = [(config.core, config.core_types), (config.task, config.task_types)]
        cores = sum(nodes.count * min(_shape(name)[0] for name in types) for nodes, types in fleets if nodes)
        settings["spark.executor.instances"] = str(cores // _EXECUTOR_CORES)
    # A cluster of a fixed size is this job's alone, so ramping up and down would only cost time.
    if barrier or not (config.id or config.max_nodes):
        settings["spark.dynamicAllocation.enabled"] = "false"
    return settings
