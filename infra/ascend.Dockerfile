# Thorflow on Ascend. From the repository's root:
#   docker build -f infra/ascend.Dockerfile -t thorflow:ascend .
# Choose the CANN image for your chip. It has been built only on a plain Debian root, without CANN.
ARG CANN=ascendai/cann:8.5.0-910b-ubuntu22.04-py3.11
FROM ${CANN}

# msrun calls `ip`. g++ is for runs on CPU.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ iproute2 openssh-client \
    && rm -rf /var/lib/apt/lists/*

# Into the image's own Python. The locked versions include what CANN's compiler imports.
COPY requirements.txt /src/
RUN python3 -m pip install --no-cache-dir -r /src/requirements.txt
COPY . /src
RUN python3 -m pip install --no-cache-dir --no-deps /src

WORKDIR /root
ENTRYPOINT ["bash", "-c", ". /usr/local/Ascend/ascend-toolkit/set_env.sh && exec \"$0\" \"$@\""]
CMD ["thorflow", "doctor"]
