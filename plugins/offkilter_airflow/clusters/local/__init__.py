"""`type: local`: spark-submit from the Airflow worker, to any master."""
