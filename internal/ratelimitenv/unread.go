package ratelimitenv

import (
	"path"
	"strconv"
	"strings"
)

// unreadVariables says why each of the other variables has no effect. The first
// pattern that fits counts. The patterns are narrow, since Kubernetes adds variables
// such as REDIS_PORT for every Service.
var unreadVariables = []struct{ patterns, reason string }{
	// These wait for another variable.
	{"GRPC_SERVER_TLS_CA_CERT", "envoyproxy/ratelimit does not read it either; to require clients' certificates, set GRPC_CLIENT_TLS_CACERT"},
	{"GRPC_SERVER_TLS_* GRPC_CLIENT_TLS_*", "GRPC_SERVER_USE_TLS is not true, so gRPC is served without TLS"},
	{"CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL XDS_CLIENT_BACKOFF_*", "Headgate reconnects after 0.2 s at first, and after 5 s at most"},
	{"XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", "a response may always have up to 64 MiB"},
	{"CONFIG_GRPC_XDS_*_TLS_*", "it needs CONFIG_TYPE=GRPC_XDS_SOTW and CONFIG_GRPC_XDS_SERVER_USE_TLS=true"},
	{"CONFIG_GRPC_XDS_*", "the config does not come by xDS"},
	{"LIMIT_REQUEST_*_HEADER", "LIMIT_REQUEST_HEADERS_ENABLED is not true"},
	{"LIMIT_*_HEADER", "LIMIT_RESPONSE_HEADERS_ENABLED is not true"},
	{"PROMETHEUS_ADDR PROMETHEUS_PATH PROMETHEUS_MAPPER_YAML", "USE_PROMETHEUS is not true"},
	{"TRACING_SERVICE_NAME* TRACING_SERVICE_INSTANCE_ID TRACING_EXPORTER_PROTOCOL TRACING_SAMPLING_RATE", "TRACING_ENABLED is not true"},
	{"YEAR_RATE_LIMIT_START_MONTH", "USE_CALENDAR_YEAR_RATE_LIMIT is not true"},
	{"REDIS_TLS_*", "Redis is not reached through REDIS_URL with REDIS_TLS=true"},
	{"REDIS_SENTINEL_AUTH", "Redis is not reached through REDIS_URL with REDIS_TYPE=sentinel"},
	{"REDIS_TYPE REDIS_SOCKET_TYPE REDIS_TLS REDIS_AUTH REDIS_AUTH_FILE", "Redis is not reached through REDIS_URL"},
	{"REDIS_AWS_IAM_*", "Headgate makes no IAM tokens"},
	{"MEMCACHE_HOST_PORT MEMCACHE_MAX_IDLE_CONNS MEMCACHE_SRV* MEMCACHE_TLS*", "Headgate has no store for Memcached"},

	// Headgate has no use for these.
	{"REDIS_PERSECOND*", "one store holds every limit"},
	{
		"REDIS_POOL_* REDIS_PIPELINE_* REDIS_CLUSTER_PIPELINE_PARALLELISM REDIS_MAX_INFLIGHT REDIS_IO_TIMEOUT REDIS_TCP_* REDIS_CLOSE_CONNECTION_*",
		"Headgate sizes its own connections to Redis, and batches calls without waiting",
	},
	{"REDIS_STARTUP_* REDIS_HEALTH_CHECK_*", "Headgate starts and stays healthy without Redis, since its failure mode answers"},
	{"LOCAL_CACHE_SIZE_IN_BYTES", "Headgate needs no size for the refusals that it remembers"},
	{"EXPIRATION_JITTER_MAX_SECONDS", "a counter expires a few seconds after it is empty"},
	{"GRPC_MAX_CONNECTION_AGE_GRACE", "it is always one minute"},
	{"GRPC_MAX_CONCURRENT_STREAMS", "the calls on a connection are not limited"},
	{"GRPC_UDS", "Headgate listens only on TCP"},

	// Headgate lacks these.
	{"LIMIT_PER_UNIT_HEADERS_ENABLED", "the headers describe only the tightest limit"},
	{"USE_STATSD USE_DOG_STATSD* DOG_STATSD_MOGRIFIER_* STATSD_HOST STATSD_PORT STATS_FLUSH_INTERVAL EXTRA_TAGS", "Headgate sends nothing to statsd; set USE_PROMETHEUS=true"},
	{"PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", "the response time is in seconds, unless PROMETHEUS_MAPPER_YAML names a mapping with no scale"},
	{"SANITIZE_DESCRIPTOR_METRIC_DOTS", "a dot in a descriptor starts a new level of a metric's name"},
	{"DEBUG_HOST DEBUG_PORT", "there is no debug port; HEADGATE_ADMIN serves a console"},
}

// whyUnread returns "" for a variable that is not envoyproxy/ratelimit's, and for one
// that turns off what Headgate does not have.
func whyUnread(name, value string) string {
	if on, err := strconv.ParseBool(value); err == nil && !on {
		return ""
	}
	for _, group := range unreadVariables {
		for pattern := range strings.FieldsSeq(group.patterns) {
			if fits, _ := path.Match(pattern, name); fits {
				return group.reason
			}
		}
	}
	return ""
}
