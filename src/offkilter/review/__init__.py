"""The review pages, which Airflow serves and `offkilter report` writes to one file."""
