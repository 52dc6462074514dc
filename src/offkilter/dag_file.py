"""The Python files through which Airflow finds a pipeline and the reaper."""

import json

REAPER_FILE_TEXT = "from offkilter_airflow import build_reaper\n\ndag = build_reaper()\n"


def dag_file_text(pipeline_file_name: str) -> str:
    """A DAG file for the pipeline file of this name in the same folder."""
    quoted = json.dumps(pipeline_file_name, ensure_ascii=False)
    return (
        "from pathlib import Path\n\n"
        "from offkilter_airflow import build_dag\n\n"
        f"dag = build_dag(Path(__file__).parent / {quoted})\n"
    )
