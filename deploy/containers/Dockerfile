# From the repository's root:
#
#   docker build --file deploy/containers/Dockerfile --target cpu --tag fimbria .
#
# The targets are `cpu` and `cuda`, and `orthanc` and `nats` for the Compose files. None runs as root.

FROM docker.io/library/rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends cmake python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cargo install --locked --all-features --path . --root /out \
    && python3 deploy/notices.py >/out/copyright

FROM docker.io/library/debian:bookworm-slim AS debian

FROM debian AS program
COPY --from=build /out/bin/fimbria /usr/local/bin/fimbria
COPY --from=build /out/copyright /usr/local/share/doc/fimbria/copyright

FROM program AS pip
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-pip \
    && rm -rf /var/lib/apt/lists/*

FROM pip AS cpu-runtime
RUN fimbria runtime install --system

# NVIDIA's libraries come as wheels. The driver's come from the host, by `docker run --gpus`.
FROM pip AS cuda-runtime
RUN fimbria runtime install --system --gpu

# A new volume takes its owner from the folder that it is mounted on.
FROM program AS service
RUN groupadd --gid 10001 fimbria \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /var/lib/fimbria fimbria \
    && install -d -o fimbria -g fimbria -m 0700 /var/lib/fimbria /var/cache/fimbria /srv/store
ENV XDG_CACHE_HOME=/var/cache/fimbria
USER 10001:10001
WORKDIR /var/lib/fimbria
ENTRYPOINT ["fimbria"]
CMD ["serve"]

# Debian's builds of these two are the ones that Fimbria is tested with.
FROM debian AS orthanc
RUN apt-get update \
    && apt-get install --yes --no-install-recommends orthanc orthanc-dicomweb \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10002 -g 10002 -m 0700 /srv/orthanc
USER 10002:10002
ENTRYPOINT ["/usr/sbin/Orthanc"]

FROM debian AS nats
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nats-server \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10003 -g 10003 -m 0700 /srv/nats
USER 10003:10003
ENTRYPOINT ["/usr/sbin/nats-server"]

FROM service AS cuda
COPY --chown=0:0 --from=cuda-runtime /usr/local/share/fimbria /usr/local/share/fimbria
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM service AS cpu
COPY --chown=0:0 --from=cpu-runtime /usr/local/share/fimbria /usr/local/share/fimbria
