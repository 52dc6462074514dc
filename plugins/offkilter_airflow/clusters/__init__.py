"""Where a run's Spark job goes: a folder for each type of cluster, behind the classes in base.py."""
