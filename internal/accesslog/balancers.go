package accesslog

import (
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

var errTCP = errors.New("a TCP connection, not an HTTP request")

// alb reads an AWS Application Load Balancer's log.
func (p *textParser) alb() bool {
	const answered, name, arrived = 1, 2, 21
	switch p.at(0).text {
	case "http", "https", "h2", "grpcs", "ws", "wss":
	default:
		return false
	}
	stamp := p.at(answered).text
	end, err := time.Parse(time.RFC3339, stamp)
	if err != nil {
		return false
	}
	// Use the time of arrival, as a limiter would. A connection that lasted longer than the
	// reordering window keeps its end time, or it would count as a late line.
	if start, err := time.Parse(time.RFC3339, p.at(arrived).text); err == nil && start.Before(end) && end.Sub(start) < DefaultWindow {
		stamp = p.at(arrived).text
	}
	p.row.offer(p.row.named.time, stamp)
	p.offerELBFields(name)
	return true
}

// The fields that AWS's load balancers share, counted from the balancer's name:
//
//	name client:port backend:port seconds seconds seconds status backend-status received sent "request" "agent"
const elbClient, elbStatus, elbSent, elbRequest, elbAgent = 1, 6, 9, 10, 11

func (p *textParser) offerELBFields(name int) {
	r, to := p.row, &p.row.named
	r.offer(to.ip, withoutPort(p.at(name+elbClient).text))
	r.offer(to.status, p.at(name+elbStatus).text)
	r.offer(to.bytes, p.at(name+elbSent).text)
	r.offer(to.request, p.at(name+elbRequest).text)
	r.offer(to.userAgent, unescape(p.at(name+elbAgent).text))
}

// elbName returns the index of a Classic Load Balancer's name. The time before
// it is missing if it was taken for a container's, and is then read as one.
func (p *textParser) elbName() int {
	if isTimestamp(p.at(0).text) {
		return 1
	}
	return 0
}

func (p *textParser) isELB() bool {
	name := p.elbName()
	return p.at(name+elbRequest).open == '"' &&
		!slices.ContainsFunc(p.tokens[:name+elbRequest], func(t token) bool { return t.open != 0 }) &&
		isAddress(withoutPort(p.tokens[name+elbClient].text)) &&
		!slices.ContainsFunc(p.tokens[name+elbStatus-3:name+elbRequest], func(t token) bool { return !isNumber(t.text) })
}

// elb reads a Classic Load Balancer's log, whose time is the request's arrival.
func (p *textParser) elb() error {
	name := p.elbName()
	if p.tokens[name+elbStatus].text == "-" && strings.HasPrefix(p.tokens[name+elbRequest].text, "- ") {
		return errTCP
	}
	if name == 1 {
		p.row.offer(p.row.named.time, p.tokens[0].text)
	}
	p.offerELBFields(name)
	return nil
}

// isNumber also accepts the "-" that logs write for none.
func isNumber(text string) bool { return strings.Trim(text, "0123456789.-") == "" }

// The fields of HAProxy's "option httplog", counted from the time:
//
//	client:port [time] frontend backend/server timers status bytes ... {captured|headers} "request"
const haproxyServer, haproxyTimers, haproxyStatus, haproxyBytes = 2, 3, 4, 5

func isHAProxyTime(text string) bool {
	return len(text) == len("02/Jan/2006:15:04:05.000") && text[20] == '.'
}

func (p *textParser) haproxyStamp() int {
	return slices.IndexFunc(p.tokens, func(t token) bool { return t.open != 0 })
}

func (p *textParser) isHAProxy() bool {
	stamp := p.haproxyStamp()
	if stamp < 1 || p.at(stamp+1).open != 0 || p.tokens[stamp].open != '[' {
		return false
	}
	timers := p.at(stamp + haproxyTimers).text
	return strings.Contains(p.at(stamp+haproxyServer).text, "/") && strings.Count(timers, "/") >= 2 && strings.Trim(timers, "0123456789/+-") == ""
}

func (p *textParser) haproxy() error {
	r, to, stamp := p.row, &p.row.named, p.haproxyStamp()
	if strings.Count(p.tokens[stamp+haproxyTimers].text, "/") == 2 {
		return errTCP
	}
	client := p.tokens[stamp-1].text
	if address := withoutPort(client); isAddress(address) {
		client = address
	} else if strings.HasPrefix(client, unixPeer) {
		client = unixPeer
	} else if !isAddress(client) && r.values[ipValue].mapped == nil {
		return errClientPlace
	}
	r.offer(to.ip, client)
	r.offer(to.time, p.tokens[stamp].text)
	r.offer(to.status, p.at(stamp+haproxyStatus).text)
	r.offer(to.bytes, strings.TrimPrefix(p.at(stamp+haproxyBytes).text, "+"))
	rest := p.tokens[stamp+haproxyTimers:]
	if request := slices.IndexFunc(rest, func(t token) bool { return t.open == '"' }); request >= 0 {
		r.offer(to.request, decodeHAProxy(rest[request].text))
	}
	return nil
}

// offerCaptures offers the request headers that HAProxy captured, as capture1, capture2 and so on.
func (p *textParser) offerCaptures(line string) {
	line, _, _ = strings.Cut(line, `"`)
	_, captures, _ := strings.Cut(line, " {")
	captures, _, _ = strings.Cut(captures, "}")
	for i, header := range strings.SplitN(captures, "|", maxTokens) {
		p.row.offer(p.row.bindings["capture"+strconv.Itoa(i+1)], decodeHAProxy(header))
	}
}

var hashToPercent = strings.NewReplacer("%", "%25", "#", "%")

// decodeHAProxy undoes escapes such as #22.
func decodeHAProxy(text string) string {
	if strings.Contains(text, "#") {
		if plain, err := url.PathUnescape(hashToPercent.Replace(text)); err == nil {
			return plain
		}
	}
	return text
}
