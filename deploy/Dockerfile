# Adds gpudeck to the image that your tasks need. From the root of the checkout:
#   docker build -f deploy/Dockerfile --build-arg BASE=YOUR-IMAGE -t IMAGE .
# BASE needs glibc 2.31 or later: Debian 11, Ubuntu 20.04, RHEL 9, or newer.
ARG BASE=debian:bookworm-slim

FROM rust:1.95-bullseye AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM ${BASE}
COPY --from=build /source/target/release/gpudeck /usr/local/bin/gpudeck
# NVIDIA's runtime then mounts NVML, which gpudeck finds and measures its GPUs with.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to look.
ENV PATH=${PATH}:/usr/local/nvidia/bin
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}/usr/local/nvidia/lib64
ENTRYPOINT ["gpudeck"]
