# Each target installs the programs that it needs, with scripts/install-tools.sh.

INSTALL  := scripts/install-tools.sh
MODULES  := . e2e bench
LINT     := 2.12.2
SERVERS  := redis-server=6.2.6 redis-server=8.8.0 valkey-server=9.1.0
POSTGRES := postgres=18.6
FUZZTIME := 2m
SIMTIME  := 1m
SOAKTIME := 8m
# conda-forge has neither PgBouncer nor twemproxy, so installing them takes root or sudo. Without them CI fails.
STORE_PROXIES := for proxy in pgbouncer nutcracker; do $(INSTALL) $$proxy || echo "the tests through $$proxy will be skipped" >&2; done
# The race detector needs a C compiler.
RACE     := $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

.PHONY: test e2e test-servers lint fuzz soak bench

# Everything that needs only Go and the stores' servers.
test:
	@$(INSTALL) redis-server postgres
	@$(STORE_PROXIES)
	go test $(RACE) -timeout 20m ./...

# The binary among real proxies and a browser, each way to install it, and a short soak.
e2e:
	@$(INSTALL) redis-server nutcracker postgres nginx haproxy chromium curl jq node npm python3 traefik caddy goreleaser docker-compose helm etcd kube-apiserver $(if $(wildcard /etc/debian_version),systemd-analyze)
	cd e2e/sdks && PATH="$(CURDIR)/.tools/bin:$$PATH" npm ci --ignore-scripts --no-audit --no-fund
	cd e2e && go test $(RACE) -count=1 -p 1 -timeout 30m ./...

# The stores on the other servers that the manual names.
test-servers:
	@$(INSTALL) $(SERVERS) $(POSTGRES)
	@$(STORE_PROXIES)
	for server in $(subst =,-,$(SERVERS)); do HEADGATE_TEST_REDIS=$$server go test -count=1 ./redisstore || exit; done
	HEADGATE_TEST_POSTGRES=$(subst =,-,$(POSTGRES)) go test -count=1 ./pgstore

lint:
	@$(INSTALL) golangci-lint=$(LINT)
	for module in $(MODULES); do (cd $$module && go vet ./... && "$(CURDIR)/.tools/bin/golangci-lint-$(LINT)" run --timeout 20m) || exit; done

fuzz:
	@grep -rEo --include='*_test.go' '^func Fuzz[A-Za-z]+' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x || exit; done

soak:
	@$(INSTALL) redis-server postgres
	go test ./internal/simulation -count=1 -timeout 0 -duration=$(SIMTIME)
	cd e2e && go test ./soak -v -count=1 -timeout 0 -duration=$(SOAKTIME)

# Every row of docs/performance.md. BENCH takes the flags of bench/cmd/ratios.
bench:
	@$(INSTALL) redis-server nginx wrk postgres traefik caddy
	cd bench && go run ./cmd/ratios $(BENCH)
