"""`kind: forecast`: what each customer's metrics will be, with intervals. The entry points are in `engine`."""

from offkilter.kinds import Kind

KIND = Kind(
    keys="offkilter.forecast.config:ForecastPipeline",
    stages={stage: f"offkilter_spark.forecast.{stage}:run" for stage in ("features", "train", "evaluate", "score")},
    tables="offkilter.forecast.tables:TABLES",
    scope="offkilter.forecast.scope:ready_origin",
    digest="offkilter.forecast.notify.digest:ForecastDigest",
    pages="offkilter.forecast.review.pages:ForecastPages",
    backtest="offkilter.forecast.backtest:BacktestAccuracy",
    replay="offkilter.forecast.backtest:rolling_origins",
)
