package ratelimitenv

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/headgate/headgate/internal/secretfile"
)

// otherStores are the flags by which the user can choose a store in place of REDIS_URL.
var otherStores = []string{"redis", "redis-file", "postgres", "postgres-file", "state"}

func (t *translator) store() {
	if timeout := t.duration("REDIS_TIMEOUT"); timeout != "0" && timeout != "0s" {
		t.set("store-timeout", timeout, "REDIS_TIMEOUT")
	}
	// An ACL that allows the keys under the prefix then allows Headgate's.
	if prefix := t.text("CACHE_KEY_PREFIX", ""); strings.ContainsAny(prefix, "{}") {
		t.stop("CACHE_KEY_PREFIX", "may not hold { or }, since Headgate sets the hash tags")
	} else if prefix != "" {
		t.set("redis-prefix", prefix+"headgate", "CACHE_KEY_PREFIX")
	}
	for _, flag := range otherStores {
		if t.given(flag) {
			t.overridden(flag, "BACKEND_TYPE", "REDIS_URL")
			return
		}
	}
	switch {
	case t.choice("BACKEND_TYPE", "redis", "memcache") == "memcache":
		t.stop("BACKEND_TYPE", "Headgate has no store for Memcached, and each node would admit the whole of every limit; use redis, or set HEADGATE_POSTGRES")
	case t.isOn("REDIS_AWS_IAM_AUTH"):
		t.stop("REDIS_AWS_IAM_AUTH", "Headgate makes no IAM tokens; set HEADGATE_REDIS_FILE to a file with a URL that something else keeps current")
	case t.text("REDIS_URL", "") == "":
		t.Notes = append(t.Notes, Note{"REDIS_URL", "it is not set, and its default of a twemproxy socket is not used: this node counts alone, in memory"})
	default:
		t.set("redis", t.redisURL())
	}
}

// A redisTarget is a URL of Headgate's, in parts.
type redisTarget struct {
	url.URL
	secure bool
	query  url.Values
}

func (t *translator) redisURL() string {
	target := redisTarget{secure: t.isOn("REDIS_TLS"), query: url.Values{}}
	kind, items := t.choice("REDIS_TYPE", "single", "sentinel", "cluster"), splitList(t.secret("REDIS_URL"))
	t.choice("REDIS_SOCKET_TYPE", "tcp", "tcp4", "tcp6", "unix") // the address tells which it is
	topology := ""
	switch {
	case kind == "single" && len(items) != 1:
		t.stop("REDIS_URL", "is a list, so REDIS_TYPE must be cluster or sentinel")
		return ""
	case kind == "sentinel" && (len(items) < 2 || strings.Contains(items[0], "/")):
		t.stop("REDIS_URL", "must be the primary's name and then the sentinels, as in mymaster,host1:26379,host2:26379")
		return ""
	case kind == "sentinel":
		topology, target.Path, items = "+sentinel", "/"+items[0], items[1:]
		if auth := t.secret("REDIS_SENTINEL_AUTH"); auth != "" {
			target.setSentinelUser(credentialsOf(auth))
		}
	case kind == "cluster":
		topology = "+cluster"
	}
	isSocket := kind == "single" && (strings.HasPrefix(items[0], "/") || strings.EqualFold(t.text("REDIS_SOCKET_TYPE", ""), "unix") && !strings.Contains(items[0], ":"))
	if isSocket {
		target.Path, _ = filepath.Abs(items[0])
	} else if len(items) == 0 || !target.setHosts(kind, items) {
		t.stop("REDIS_URL", "each address must be HOST:PORT, or a URL such as redis://user:password@host:6379")
		return ""
	}
	if auth := t.redisAuth(); auth != "" {
		target.User = credentialsOf(auth)
	}

	switch target.Scheme = "redis" + topology; {
	case isSocket && target.secure:
		t.stop("REDIS_TLS", "cannot be used with a Unix socket")
	case isSocket:
		target.Scheme = "unix"
	case target.secure:
		target.Scheme = "rediss" + topology
		t.redisTLS(target.query)
	}
	target.RawQuery = target.query.Encode()
	return target.String()
}

// setHosts takes bare addresses and URLs. It is false if one is neither.
func (r *redisTarget) setHosts(kind string, items []string) bool {
	hosts := make([]string, len(items))
	for i, item := range items {
		if !strings.Contains(item, "://") {
			item = "redis://" + item
		}
		one, err := url.Parse(item)
		if err != nil || one.Hostname() == "" || (one.Scheme != "redis" && one.Scheme != "rediss") {
			return false
		}
		r.secure = r.secure || one.Scheme == "rediss"
		port := map[bool]string{false: "6379", true: "26379"}[kind == "sentinel"]
		hosts[i] = net.JoinHostPort(one.Hostname(), cmp.Or(one.Port(), port))
		if kind == "sentinel" {
			r.setSentinelUser(one.User)
		} else {
			r.User, r.Path, r.query = cmp.Or(one.User, r.User), one.Path, one.Query()
		}
	}
	r.Host = strings.Join(hosts, ",")
	return true
}

func (r *redisTarget) setSentinelUser(user *url.Userinfo) {
	if password, ok := user.Password(); ok {
		r.query.Set("sentinel_password", password)
	}
	if user.Username() != "" {
		r.query.Set("sentinel_username", user.Username())
	}
}

// credentialsOf reads "password" or "user:password".
func credentialsOf(auth string) *url.Userinfo {
	if user, password, found := strings.Cut(auth, ":"); found {
		return url.UserPassword(user, password)
	}
	return url.UserPassword("", auth)
}

func (t *translator) redisAuth() string {
	auth, file := t.secret("REDIS_AUTH"), t.text("REDIS_AUTH_FILE", "")
	if file == "" {
		return auth
	}
	secret, err := secretfile.Read(file)
	if auth != "" {
		t.stop("REDIS_AUTH_FILE", "cannot be given with REDIS_AUTH")
	} else if err != nil {
		t.stop("REDIS_AUTH_FILE", "%v", err)
	}
	t.note("REDIS_AUTH_FILE", "it is read once, and not followed; for a password that changes, put the whole URL in HEADGATE_REDIS_FILE")
	return secret
}

func (t *translator) redisTLS(query url.Values) {
	for name, parameter := range map[string]string{"REDIS_TLS_CACERT": "ca_file", "REDIS_TLS_CLIENT_CERT": "cert_file", "REDIS_TLS_CLIENT_KEY": "key_file"} {
		if file := t.text(name, ""); file != "" {
			query.Set(parameter, file)
		}
	}
	if !t.isOn("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION") {
		return
	}
	if query.Set("skip_verify_name", "true"); !query.Has("ca_file") {
		t.stop("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "needs REDIS_TLS_CACERT, or anybody with a public certificate would pass; "+
			"to accept that, name the system's authorities, which in the image are /etc/ssl/certs/ca-certificates.crt")
	}
}
