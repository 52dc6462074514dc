"""The DAG's tasks. Every DAG file imports these, so what needs pyarrow or Jinja is imported only when a task runs."""
