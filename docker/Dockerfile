# From the project's root: docker build -f docker/Dockerfile -t q8d .
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    gcc libc6-dev meson pkg-config \
    libgnutls28-dev libjansson-dev libmicrohttpd-dev libuv1-dev libunistring-dev libxxhash-dev nettle-dev zlib1g-dev \
    libprotobuf-c-dev protobuf-c-compiler

WORKDIR /src
COPY meson.build meson_options.txt ./
COPY include include
COPY kernels kernels
COPY proto proto
COPY server server
COPY examples/digit.json examples/
COPY examples/models examples/models
RUN meson setup build --prefix=/usr --strip && meson install -C build

COPY docker/assemble docker/
RUN bash docker/assemble /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin Q8D_HOST=0.0.0.0 Q8D_MODELS=/models
USER 65532:65532
EXPOSE 8000
# Without it, Docker takes a SIGHUP for a stop, and no longer restarts the container.
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["q8d", "health"]
ENTRYPOINT ["q8d"]
CMD ["serve"]
