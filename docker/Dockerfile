# One image for Airflow and Spark, so that the driver and the executors have the same Python and the same Spark.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless libgomp1 procps \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.lock docker/requirements.txt /tmp/build/
RUN pip install --no-cache-dir --require-hashes --no-deps \
    --requirement /tmp/build/requirements.lock --requirement /tmp/build/requirements.txt

COPY pyproject.toml README.md LICENSE /tmp/build/
COPY src /tmp/build/src
COPY plugins /tmp/build/plugins
COPY spark_jobs /tmp/build/spark_jobs
RUN pip install --no-cache-dir --no-deps /tmp/build && rm -rf /tmp/build
COPY docker/start /usr/local/bin/start

# The host's user, who then owns what is written to ./dags. Spark needs the id to have a name.
ARG USER_ID
RUN useradd --non-unique --uid "$USER_ID" --create-home offkilter \
    && install --directory --owner offkilter /opt/offkilter /opt/offkilter/airflow
USER offkilter
WORKDIR /opt/offkilter
