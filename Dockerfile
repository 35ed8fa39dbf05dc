# docker build -t kernelwire .                     the server
# docker build -t kernelwire:gpu --target gpu .    the same with the Vulkan device

# Debian 12 or later, or a derivative whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-dev python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /src
RUN python3 -m venv --without-pip /opt/kernelwire \
    && pip --python /opt/kernelwire install --no-cache-dir /wheels/*.whl

FROM build AS build-gpu
RUN pip --python /opt/kernelwire install --no-cache-dir "$(ls /wheels/*.whl)[gpu]"

FROM python AS server
# For backups.
RUN apt-get update \
    && apt-get install -y --no-install-recommends sqlite3 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --no-create-home kernelwire \
    && install -d -o kernelwire -g kernelwire /var/lib/kernelwire /run/kernelwire
ENV PATH=/opt/kernelwire/bin:$PATH \
    KERNELWIRE_LISTEN=0.0.0.0:50051 \
    KERNELWIRE_STATE_DIR=/var/lib/kernelwire
VOLUME /var/lib/kernelwire
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD ["python", "-m", "kernelwire_server.probe"]
ENTRYPOINT ["kernelwire-server"]

FROM server AS gpu
RUN apt-get update \
    && apt-get install -y --no-install-recommends libegl1 libvulkan1 libxext6 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-gpu /opt/kernelwire /opt/kernelwire
# NVIDIA's container runtime mounts its Vulkan driver only when asked. It loads libEGL and libXext.
ENV NVIDIA_DRIVER_CAPABILITIES=graphics,utility
USER 10001:10001

# Last, so that it is the default target.
FROM server AS cpu
COPY --from=build /opt/kernelwire /opt/kernelwire
USER 10001:10001
