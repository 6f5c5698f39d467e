# From the top of the repository: docker build -f deploy/Dockerfile -t headgate .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o headgate ./cmd/headgate
# Under this name, the program runs as envoyproxy/ratelimit does.
RUN mkdir links && ln -s /usr/bin/headgate links/ratelimit

# The program is static and holds the time zones, so it needs only the authorities for TLS.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/headgate /usr/bin/headgate
COPY --from=build /src/links/ /bin/
USER 65532:65532
# The API stays on loopback until HEADGATE_API and HEADGATE_API_TOKEN open it.
ENV HEADGATE_LISTEN=:8080
EXPOSE 8080
ENTRYPOINT ["/usr/bin/headgate"]
CMD ["serve"]
