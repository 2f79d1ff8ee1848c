# Thorflow on CPU. From the repository's root:
#   docker build -f infra/Dockerfile -t thorflow .
#   docker run --rm -v thorflow:/home/thorflow thorflow run demo
# It has been built and run only with Buildah, on a plain Debian root in place of this base.
FROM python:3.11-slim-bookworm

# g++ builds the tuned CPU kernels at first use. msrun calls `ip`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ iproute2 \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /src/
RUN pip install --no-cache-dir -r /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

RUN useradd --create-home thorflow
USER thorflow
WORKDIR /home/thorflow
# A work pool gives a whole command, `prefect flow-run execute`. All else is for `thorflow`.
ENTRYPOINT ["sh", "-c", "[ \"$1\" = prefect ] || set -- thorflow \"$@\"; exec \"$@\"", "sh"]
CMD ["--help"]
