"""What users' Spark SQL means, found by sqlglot without Spark. Parsing a DAG must not import this."""
