# The CPU build, for x86-64 or Arm. See docs/installing.md.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# Downloads from the hub need the system's certificates.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home sconce \
    && install --directory --owner sconce /models
COPY --from=build /installed/bin/sconce /usr/local/bin/
COPY LICENSE /usr/share/doc/sconce/
USER 1000
ENV HF_HOME=/models
VOLUME /models
EXPOSE 8000
ENTRYPOINT ["sconce", "serve", "--host", "0.0.0.0"]
