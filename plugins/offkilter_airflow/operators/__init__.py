"""The DAG's tasks. Every DAG file imports these, so each loads what it works with only when it runs."""
