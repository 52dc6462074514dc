from offkilter_airflow import build_reaper

dag = build_reaper()
