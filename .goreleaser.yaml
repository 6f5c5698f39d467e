# docs/install.md says how to make a release, and what it holds.
version: 2
project_name: headgate

builds:
  - main: ./cmd/headgate
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - LICENSE
      - README*
      - deploy/policy.yaml
      - deploy/systemd/*

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The Headgate authors
    homepage: https://github.com/headgate/headgate
    license: MIT
    section: net
    description: |-
      Rate limiter for HTTP and gRPC services
      A reverse proxy, a decision API and a rate limit service for Envoy, with
      counters kept on disk or shared through Redis or PostgreSQL.
    recommends: [ca-certificates]
    contents:
      - {src: deploy/systemd/headgate.service, dst: /usr/lib/systemd/system/headgate.service, file_info: {mode: 0644}}
      - {src: deploy/systemd/headgate.env, dst: /etc/headgate/headgate.env, type: config|noreplace, file_info: {mode: 0600}}
      - {src: deploy/policy.yaml, dst: /etc/headgate/policy.yaml, type: config|noreplace, file_info: {mode: 0644}}
      - {src: LICENSE, dst: /usr/share/doc/headgate/copyright, file_info: {mode: 0644}}
    scripts:
      postinstall: deploy/deb/postinst
      preremove: deploy/deb/prerm
      postremove: deploy/deb/postrm

checksum:
  name_template: checksums.txt

# One image for both platforms, pushed to where IMAGE says. The Dockerfile cross-compiles, so nothing is emulated.
publishers:
  - name: image
    disable: '{{ not (isEnvSet "IMAGE") }}'
    # A publisher runs once for each file that it selects, and this one selects only checksums.txt.
    ids: [none]
    checksum: true
    cmd: >-
      docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64
      --build-arg VERSION=v{{ .Version }} --tag {{ .Env.IMAGE }}:v{{ .Version }} --push .
    env:
      - DOCKER_HOST={{ envOrDefault "DOCKER_HOST" "" }}
      - DOCKER_CONFIG={{ envOrDefault "DOCKER_CONFIG" "" }}
      - BUILDX_BUILDER={{ envOrDefault "BUILDX_BUILDER" "" }}

release:
  github: {owner: headgate, name: headgate}
  draft: true
