# Airflow on PostgreSQL, with a Spark master and two workers. Run docker/make-env first. See docs/deploy.md.

x-image: &image
  build:
    context: .
    dockerfile: docker/Dockerfile
    args:
      USER_ID: ${USER_ID:?run docker/make-env}
  init: true
  restart: unless-stopped

x-airflow: &airflow
  <<: *image
  environment: &airflow-environment
    AIRFLOW_HOME: /opt/offkilter/airflow
    AIRFLOW__CORE__DAGS_FOLDER: /opt/offkilter/dags
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run docker/make-env}
    AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
    AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run docker/make-env}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run docker/make-env}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run docker/make-env}@postgres:5432/airflow
  volumes:
    - ./dags:/opt/offkilter/dags
    - airflow:/opt/offkilter/airflow
  depends_on:
    setup:
      condition: service_completed_successfully

x-spark-worker: &spark-worker
  <<: *image
  command: [start, spark-worker, "spark://spark-master:7077"]
  # Executors read the source and write the store, at the paths that Airflow has for them.
  volumes:
    - ./dags:/opt/offkilter/dags
  depends_on: [spark-master]

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/make-env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 3s
      retries: 40

  setup:
    <<: *airflow
    command: [start, setup]
    restart: "no"
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run docker/make-env}
    depends_on:
      postgres:
        condition: service_healthy

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  spark-master:
    <<: *image
    command: [start, spark-master, --host, spark-master, --port, "7077", --webui-port, "8081"]
    ports: ["127.0.0.1:8081:8081"]

  spark-worker-1: *spark-worker
  spark-worker-2: *spark-worker

volumes:
  airflow:
  postgres:
