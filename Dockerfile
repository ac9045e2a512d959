# Untested: no Docker engine was at hand.
#
#   docker build -t vidlane .
#   docker run --rm --gpus all -u "$(id -u):$(id -g)" -v "$PWD:/work" vidlane transcode in.mov -o out.mp4

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
    clang libclang-dev libavcodec-dev libavformat-dev libavutil-dev libswscale-dev libswresample-dev
COPY . /source
RUN cargo install --locked --features queue --path /source --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates libavcodec59 libavformat59 libavutil57 libswscale6 libswresample4 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /built/bin/vidlane /usr/local/bin/
# NVIDIA's container toolkit brings in the host's driver, and NVENC's and NVDEC's libraries only with `video`.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
# The driver keeps compiled kernels here. A volume spares each new container from compiling them again.
ENV CUDA_CACHE_PATH=/var/cache/vidlane
RUN install --directory --mode 1777 /var/cache/vidlane
WORKDIR /work
ENTRYPOINT ["vidlane"]
CMD ["doctor"]
