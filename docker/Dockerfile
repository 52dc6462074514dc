# One image for Airflow and Spark, so that the driver and the executors have the same Python and the same Spark.
FROM python:3.11-slim-bookworm

# Java's package does not install without the folder for its manual, which a slim base may lack.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless libgomp1 procps \
    && rm -rf /var/lib/apt/lists/*

# The lock also holds the development tools. As a constraint, it gives only versions and hashes, and uv checks those.
COPY pyproject.toml requirements.lock /tmp/build/
RUN cd /tmp/build \
    && sed -n '/^uv==/,/[^\\]$/p' requirements.lock >uv.txt \
    && pip install --no-cache-dir --require-hashes --requirement uv.txt \
    && uv pip install --system --no-cache --compile-bytecode --require-hashes --constraint requirements.lock \
    --requirement pyproject.toml --all-extras

COPY README.md LICENSE /tmp/build/
COPY src /tmp/build/src
COPY plugins /tmp/build/plugins
COPY spark_jobs /tmp/build/spark_jobs
RUN pip install --no-cache-dir --no-deps /tmp/build && rm -rf /tmp/build
COPY docker/start /usr/local/bin/start

# The host's user, who then owns what is written to ./dags. Spark needs the id to have a name.
ARG USER_ID=1000
RUN useradd --non-unique --uid "$USER_ID" --create-home offkilter \
    && install --directory --owner offkilter /opt/offkilter /opt/offkilter/airflow \
    && chmod 755 /usr/local/bin/start
USER offkilter
WORKDIR /opt/offkilter
