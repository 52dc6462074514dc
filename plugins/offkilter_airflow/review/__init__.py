"""The review pages inside Airflow. DAG files import `link`, so nothing else is imported here."""
