"""`kind: anomaly`: which customers behaved unusually, and how. The detection's entry points are in `engine`."""

from offkilter.kinds import Kind

KIND = Kind(
    keys="offkilter.anomaly.config:AnomalyPipeline",
    stages={"features": "offkilter_spark.series.features:run"}
    | {stage: f"offkilter_spark.anomaly.{stage}:run" for stage in ("train", "evaluate", "score")},
    tables="offkilter.anomaly.tables:TABLES",
    scope="offkilter.series.scope:ready_days",
    digest="offkilter.anomaly.notify.digest:IncidentDigest",
    pages="offkilter.anomaly.review.pages:AnomalyPages",
    upkeep="offkilter.anomaly.upkeep:VerdictUpkeep",
    backtest="offkilter.anomaly.backtest:Backtest",
)
