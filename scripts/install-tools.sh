#!/usr/bin/env bash
# Installs the programs that tests need, if they are missing.
#
#   install-tools.sh redis-server nginx   from the system's packages, or else conda-forge
#   install-tools.sh valkey-server=9.1.0  that version from conda-forge, as valkey-server-9.1.0
#
# What comes from conda-forge goes under .tools/, where the tests look first; root's
# PostgreSQL is only linked there.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
export PATH="$tools/bin:$PATH:/usr/sbin"
mkdir -p "$tools/bin"

# Debian keeps postgres off PATH.
has() { command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else has sudo && sudo "$@"; fi
}

from_system() {
  local program=$1 other=${1%-server} # outside Debian, the package is "redis"
  case $program in etcd | helm | kube-apiserver) return 1 ;; esac # a system's etcd would start a service
  if [ "$program" = postgres ]; then
    program=postgresql other=postgresql
    has dnf && other=postgresql-server
  fi
  [ "$program" = node ] && program=nodejs
  if has apt-get; then
    case $program in
      caddy | docker-compose | goreleaser | nodejs | npm | traefik) return 1 ;; # Debian's are too old, or absent
      systemd-analyze) program=systemd ;;
    esac
    as_root apt-get update -qq && as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$program" >/dev/null
  elif has brew; then
    brew install "$other"
  elif has dnf; then
    as_root dnf install -y "$other"
  elif has apk; then
    as_root apk add "$other"
  else
    return 1
  fi
}

from_conda_forge() {
  local wanted=$1 name=$2 prefix=$tools/$2 conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  # PostgreSQL refuses to run as root, so root's tests run it as a user who may not be able to enter this folder.
  case $(id -u):$name in 0:postgres*) prefix=/var/cache/headgate-tools/$name ;; esac
  local package=${wanted/#postgres/postgresql}
  case $wanted in node | npm) package=nodejs ;; python3) package=python ;; helm) package=kubernetes-helm ;; kube-apiserver) package=kubernetes-server ;; esac
  "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "$package" >/dev/null &&
    ln -sf "$prefix/bin/${wanted%=*}" "$tools/bin/$name"
}

from_go() {
  [ "${1%=*}" = golangci-lint ] &&
    GOBIN="$tools/$2" go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v${1#*=}" &&
    ln -sf "$tools/$2/golangci-lint" "$tools/bin/$2"
}

for wanted in "$@"; do
  name=${wanted/=/-}
  has "$name" && continue
  echo "installing $name" >&2
  { [ "$name" = "$wanted" ] && from_system "$name"; } || from_conda_forge "$wanted" "$name" || from_go "$wanted" "$name" || true
  if ! has "$name"; then
    echo "cannot install $name: put it on PATH, or install micromamba and run this again" >&2
    exit 1
  fi
done
