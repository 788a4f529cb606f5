# From the repository's root: docker build -f deploy/Dockerfile -t baostream .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin baostream && mkdir /empty

# It has libc, the CA certificates and a user without rights, but no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/baostream /usr/local/bin/baostream
COPY --from=build --chown=65532:65532 /empty /data
USER 65532:65532
ENV BAOSTREAM_LISTEN=0.0.0.0:8080 BAOSTREAM_STORE=/data/store BAOSTREAM_LOG_FORMAT=json
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/baostream"]
CMD ["serve"]
