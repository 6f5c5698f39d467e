package redisstore

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"
)

// urlPattern splits off the scheme's topology and the list of hosts, which
// url.Parse does not take.
var urlPattern = regexp.MustCompile(`^(?i)(rediss?|unix)(?:\+(sentinel|cluster|proxy))?://([^/?#]*@)?([^/?#@]*)([/?][^#]*)?$`)

// No error quotes the URL, which may hold a password.
var errURL = errors.New("the URL must be like redis://user:password@host:6379/0, with special characters percent-encoded; " +
	"its scheme is redis, rediss or unix, or redis or rediss with +sentinel, +cluster or +proxy")

// target is a URL as go-redis takes it, and what Headgate adds to that.
type target struct {
	*url.URL
	topology string // "sentinel", "cluster", "proxy" or empty
	query    url.Values
	hosts    []string
}

func parseTarget(text string) (*target, error) {
	parts := urlPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return nil, errURL
	}
	t := &target{topology: strings.ToLower(parts[2])}
	hosts := strings.Split(parts[4], ",")
	switch {
	case t.topology == "" && len(hosts) > 1:
		return nil, errors.New("several hosts need the scheme redis+sentinel or redis+cluster")
	case t.topology == "proxy" && len(hosts) > 1:
		return nil, errors.New("redis+proxy takes one address: put several proxies behind one name")
	}
	for i, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil && host != "" && t.topology != "" {
			hosts[i] = host + map[string]string{"sentinel": ":26379", "cluster": ":6379", "proxy": ":6379"}[t.topology]
		}
	}
	var err error
	t.hosts = hosts
	t.URL, err = url.Parse(parts[1] + "://" + parts[3] + hosts[0] + parts[5])
	if err != nil || strings.Contains(t.EscapedPath(), "@") {
		return nil, errURL
	}
	if t.query, err = url.ParseQuery(t.RawQuery); err != nil {
		return nil, errURL
	}
	for name := range t.query {
		if strings.Contains(name, "@") { // the rest of a password with a bare ?
			return nil, errURL
		}
	}
	for _, host := range hosts[1:] {
		t.query.Add("addr", host)
	}
	if !t.query.Has("protocol") {
		t.query.Set("protocol", "2") // spares a look for pushed messages at every call
	}
	return t, nil
}

// take removes a parameter that go-redis does not know.
func (t *target) take(name string) string {
	defer t.query.Del(name)
	return t.query.Get(name)
}

func (t *target) text() string {
	t.RawQuery = t.query.Encode()
	return t.String()
}
