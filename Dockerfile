ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --no-create-home parlor \
    && install -d -o parlor -g parlor -m 700 /data
COPY --from=build /source/target/release/parlor /usr/local/bin/parlor

USER 10001:10001
# A config file mounted at /data/config.toml is found from here.
WORKDIR /data
VOLUME /data
ENV PARLOR_DATA_DIR=/data PARLOR_LISTEN=0.0.0.0:7070
EXPOSE 7070
HEALTHCHECK CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:7070/healthz"]
ENTRYPOINT ["tini", "--", "parlor"]
