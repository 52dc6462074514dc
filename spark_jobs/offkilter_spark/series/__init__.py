"""The Spark side of `offkilter.series.history`: from source files to the stored buckets."""
