# docker buildx build --platform linux/amd64,linux/arm64 -t REGISTRY/polydra:0.1.0 --push .
#
# Each platform builds natively or under emulation, since the image takes its glibc from this stage.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,id=polydra-registry-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=polydra-target-$TARGETARCH,target=/src/target \
    hack/image --rootfs /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/polydra-node"]
