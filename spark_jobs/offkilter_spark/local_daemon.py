"""Starts local Spark's Python workers on the installed pyspark, not on Spark's zip and jar.

Before each task, a worker reads the index of every archive on its path again, which takes longer than a small task.
"""

import runpy
import sys

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    runpy.run_module("pyspark.daemon", run_name="__main__")
