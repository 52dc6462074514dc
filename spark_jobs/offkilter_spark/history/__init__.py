"""The Spark side of `offkilter.history`: from source files to the stored buckets."""
