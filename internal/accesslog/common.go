package accesslog

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const sayWhich = "pass --log-format, or --field ip=POSITION"

var errClientPlace = errors.New("the client's address is not in its usual place; " + sayWhich)

// common reads Apache's and nginx's formats, and what ingress-nginx and Traefik add to them:
//
//	[vhost] address ident user [time] "request" status bytes ["referer" "agent" ["forwarded-for"] ...]
func (p *textParser) common(stamp int) error {
	r, to := p.row, &p.row.named
	r.offer(to.time, p.tokens[stamp].text)
	request := p.offerRequest(stamp)
	client, err := p.offerClient(stamp, request)
	if r.values[ipValue].mapped != nil {
		r.warnings &^= namedClient
		if err != nil {
			client, err = max(stamp-3, 0), nil
		}
	}
	if host := p.tokens[0].text; client == 1 && stamp > 1 && strings.ContainsAny(host, ".:") && !strings.HasSuffix(host, ",") {
		r.offer(to.host, host)
	}
	if stamp-client >= 3 {
		r.offer(to.user, unescape(p.tokens[stamp-1].text))
	}
	return err
}

// findStamp returns the bracketed token that holds the time: the last before
// the request, since a client chooses the user name that comes earlier. A line
// cut short has no request, and then its time must look like one.
func (p *textParser) findStamp() int {
	stamp := -1
	for i, t := range p.tokens {
		switch {
		case t.open == '"' && stamp >= 0:
			return stamp
		case t.open == '[' && (i > 0 && p.at(i+1).open == '"' && stamp < 0 && !isMethod(t.text) || looksLikeTime(t.text)):
			stamp = i
		}
	}
	// HAProxy's lines have an IPv6 address and its port in one word, which only their later fields reveal.
	if stamp > 0 && stamp == len(p.tokens)-1 && (stamp >= 3 || !isHAProxyTime(p.tokens[stamp].text)) {
		return stamp
	}
	return -1
}

func looksLikeTime(text string) bool {
	return len(text) >= len("2006-01-02 15:04") && isDigit(text[0]) && strings.ContainsAny(text[:5], "/-")
}

// offerRequest offers the request line and the fields after it, and returns its index.
func (p *textParser) offerRequest(stamp int) int {
	r, to := p.row, &p.row.named
	request := p.findRequest(stamp)
	if request == len(p.tokens) {
		if stamp+1 < request && r.values[pathValue].mapped == nil {
			r.warnings |= noRequestLine
		}
		return request
	}
	status, size := request+1, request+2
	// Some layouts have the status first, and then a size of three digits must not be taken for it.
	if after := p.at(size); request > stamp+1 && isStatus(p.tokens[request-1].text) && (after.open != 0 || after.text == "") {
		status, size = request-1, request+1
	}
	r.offer(to.request, unescape(p.tokens[request].text))
	r.offer(to.status, p.at(status).text)
	r.offer(to.bytes, p.at(size).text)
	if referer, agent := p.at(size+1), p.at(size+2); referer.open == '"' && agent.open == '"' {
		r.offer(to.referer, unescape(referer.text))
		r.offer(to.userAgent, unescape(agent.text))
		if next := p.at(size + 3); next.open == '"' && isAddress(lastAddress(next.text)) {
			r.offer(to.forwardedFor, next.text)
		}
	}
	return request
}

// findRequest returns the first quoted token after the time that is a request
// line, or that stands where a broken one would. Without one it returns the number of tokens.
func (p *textParser) findRequest(stamp int) int {
	for i := stamp + 1; i < len(p.tokens); i++ {
		t, next := p.tokens[i], p.at(i+1)
		if t.open != '"' {
			continue
		}
		if i == stamp+1 && next.open == 0 && (isStatus(next.text) || next.text == "-" || next.text == "") || isRequestLine(t.text) {
			return i
		}
		if isStatus(next.text) && !isStatus(t.text) && !slices.ContainsFunc(p.tokens[i+1:], func(t token) bool { return isRequestLine(t.text) }) {
			return i
		}
	}
	return len(p.tokens)
}

func isRequestLine(text string) bool {
	verb, target, _ := strings.Cut(text, " ")
	return isMethod(verb) && (strings.HasPrefix(target, "/") || strings.Contains(target, " HTTP/"))
}

func isStatus(text string) bool {
	return len(text) == 3 && text[0] >= '1' && text[0] <= '5' && isDigit(text[1]) && isDigit(text[2])
}

// offerClient offers the client and returns its index. It fails where the line leaves a doubt about which field that is.
func (p *textParser) offerClient(stamp, request int) (int, error) {
	r, to := p.row, &p.row.named
	// Nearly every line is this one, and is spared the search below.
	if stamp == 3 && p.tokens[1].text == "-" && p.tokens[2].text == "-" && looksLikeIPv4(p.tokens[0].text) {
		r.offer(to.ip, p.tokens[0].text)
		return 0, nil
	}

	var buffer [4]addressField
	found := p.addressFields(buffer[:0], 0, stamp)
	// A virtual host may be an address too. Apache gives it a port, and other lines show its place.
	if len(found) == 2 || len(found) == 1 && stamp == 4 && isName(p.tokens[1].text) {
		found = slices.DeleteFunc(found, func(f addressField) bool {
			return f.index == 0 && stamp >= 4 && hasServerPort(f.text) || len(found) == 2 && f.index < 2 && stamp-f.index == p.hostPlace
		})
	}
	if len(found) == 0 {
		found = p.addressFields(found, stamp+1, len(p.tokens))
		if len(found) != 1 || found[0].index > request {
			return p.offerName(stamp, len(found) > 0 || stamp < 3 && slices.ContainsFunc(p.tokens, isLabelledAddress))
		}
	}
	client := found[0]
	for _, other := range found[1:] {
		if other.text != client.text {
			return 0, fmt.Errorf("both %s and %s could be the client; %s", client, other, sayWhich)
		}
	}
	if client.labelled {
		return 0, errClientPlace
	}
	if other := 1 - client.index; other >= 0 && other < stamp && len(found) == 1 && isHostName(p.tokens[other].text) {
		p.hostPlace = stamp - other
	}
	r.offer(to.ip, client.text)
	if strings.Contains(client.text, ",") {
		r.offer(to.forwardedFor, client.text)
	}
	return client.index, nil
}

// offerName is for a line with no address where the client belongs. The name
// there is the client's only if no address elsewhere could be.
func (p *textParser) offerName(stamp int, addressElsewhere bool) (int, error) {
	index := max(stamp-3, 0)
	name := p.tokens[index].text
	switch {
	case stamp >= 3 && name == "-" && p.row.value(ipValue) != "": // X-Forwarded-For stands in
	case addressElsewhere:
		return 0, errClientPlace
	case stamp < 3 || name == "-":
	case !isName(name) || isAddress(name[strings.IndexByte(name, ':')+1:]): // as after grep's "FILE:"
		return 0, errClientPlace
	default:
		p.row.offer(p.row.named.ip, name)
		p.row.warnings |= namedClient
	}
	return index, nil
}

// isLabelledAddress reports a token such as Nginx Proxy Manager's [Client 192.0.2.1].
func isLabelledAddress(t token) bool {
	_, value, _ := strings.Cut(t.text, " ")
	return t.open == '[' && isAddress(value)
}

func isHostName(text string) bool {
	return isName(text) && text != "unknown" && strings.ContainsFunc(text, func(r rune) bool { return r >= 'a' && r <= 'z' }) && !isAddress(lastAddress(text))
}

// An addressField is an address on a line, or a list of them.
type addressField struct {
	text     string
	index    int  // of its last token
	labelled bool // written name=address, so that its place says nothing
}

// String leaves out an IPv6 zone, which may hold any text.
func (f addressField) String() string {
	address, _, _ := strings.Cut(lastAddress(f.text), "%")
	return address
}

// addressFields appends those in tokens[from:to]. One in brackets after the
// first token is an aside, such as ingress-nginx's copy of X-Forwarded-For.
func (p *textParser) addressFields(found []addressField, from, to int) []addressField {
	list := ""
	for i := from; i < to; i++ {
		t := p.tokens[i]
		if t.open == '[' && i > 0 {
			continue
		}
		if t.open == 0 && strings.HasSuffix(t.text, ",") && i+1 < to && isAddress(lastAddress(strings.TrimSuffix(p.tokens[i+1].text, ","))) {
			list += t.text + " "
			continue
		}
		text := list + strings.TrimSuffix(t.text, ",")
		list = ""
		_, value, labelled := strings.Cut(text, "=")
		if labelled {
			text = strings.Trim(value, `"`)
		}
		if text == unixPeer || strings.ContainsAny(text, ".:") && isAddress(lastAddress(text)) {
			found = append(found, addressField{text, i, labelled})
		}
	}
	return found
}
