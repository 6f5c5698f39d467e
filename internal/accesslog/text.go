package accesslog

import (
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// textBindings holds, looked up once, the columns that text formats name by their place.
type textBindings struct {
	time, ip, user, host, request, status, bytes []binding
	referer, userAgent, forwardedFor, requestID  []binding
}

func newTextBindings(by map[string][]binding) textBindings {
	return textBindings{
		time: by["time"], ip: by["ip"], user: by["user"], host: by["host"], request: by["request"],
		status: by["status"], bytes: by["bytes"], referer: by["referer"], userAgent: by["useragent"],
		forwardedFor: by["xforwardedfor"], requestID: by["xrequestid"],
	}
}

// A token is a word, or text between quotes or square brackets.
type token struct {
	text string
	open byte // '"', '[' or 0
}

// maxTokens bounds the work on one line. The longest known format has about 35.
const maxTokens = 128

// A textParser reads the formats that separate their fields with spaces.
type textParser struct {
	row    *row
	tokens []token
}

// parse offers the line's fields and names its format, or returns "" for a line it does not know.
func (p *textParser) parse(line string) (format string) {
	p.tokens = tokenize(p.tokens[:0], line)
	switch {
	case p.envoy():
		format = "envoy"
	case p.alb():
		format = "alb"
	case p.common():
		format = "common"
	default:
		return ""
	}
	if p.row.byPosition {
		p.offerAll()
	}
	return format
}

// offerAll offers each token under its position and, if it reads name=value, under that name.
func (p *textParser) offerAll() {
	for i, t := range p.tokens {
		p.row.offer(p.row.bindings[strconv.Itoa(i+1)], t.text)
		if name, text, found := strings.Cut(t.text, "="); found && t.open == 0 {
			p.row.offer(p.row.bindings[fold(name)], strings.Trim(text, `"`))
		}
	}
}

// at returns a token, or an empty one past the end of a line that was cut short.
func (p *textParser) at(i int) token {
	if i < len(p.tokens) {
		return p.tokens[i]
	}
	return token{}
}

// common reads Apache's and nginx's formats, and what ingress-nginx and Traefik add to them:
//
//	[vhost] address ident user [time] "request" status bytes ["referer" "agent" ["forwarded-for"] ...]
func (p *textParser) common() bool {
	stamp := p.findStamp()
	if stamp < 0 {
		return false
	}
	r, to := p.row, &p.row.named
	address := p.findAddress(stamp)
	if address == 1 && strings.ContainsAny(p.tokens[0].text, ".:") {
		r.offer(to.host, p.tokens[0].text)
	}
	r.offer(to.ip, strings.TrimSuffix(p.tokens[address].text, ","))
	if stamp-address >= 3 {
		r.offer(to.user, p.tokens[stamp-1].text)
	}
	r.offer(to.time, p.tokens[stamp].text)

	request := stamp + 1
	for request < len(p.tokens) && p.tokens[request].open != '"' {
		request++
	}
	r.offer(to.request, unescape(p.at(request).text))
	r.offer(to.status, p.at(request+1).text)
	r.offer(to.bytes, p.at(request+2).text)
	if referer, agent := p.at(request+3), p.at(request+4); referer.open == '"' && agent.open == '"' {
		r.offer(to.referer, unescape(referer.text))
		r.offer(to.userAgent, unescape(agent.text))
		if next := p.at(request + 5); next.open == '"' && isAddress(lastAddress(next.text)) {
			r.offer(to.forwardedFor, next.text)
		}
	}
	return true
}

// findStamp returns the bracketed token that holds the time: the last before
// the request, since a client chooses the user name that comes earlier. A line
// cut short has no request, and then its time must look like one.
func (p *textParser) findStamp() int {
	stamp := -1
	for i, t := range p.tokens {
		switch {
		case i == 0:
		case t.open == '"' && stamp > 0:
			return stamp
		case t.open == '[' && (p.at(i+1).open == '"' && stamp < 0 || looksLikeTime(t.text)):
			stamp = i
		}
	}
	if stamp > 0 && stamp == len(p.tokens)-1 {
		return stamp
	}
	return -1
}

func looksLikeTime(text string) bool {
	return len(text) >= len("2006-01-02 15:04") && isDigit(text[0]) && strings.ContainsAny(text[:5], "/-")
}

// findAddress looks past a virtual host or a syslog header for the client.
func (p *textParser) findAddress(stamp int) int {
	if stamp == 3 {
		return 0
	}
	for i, t := range p.tokens[:stamp] {
		if _, err := netip.ParseAddr(strings.TrimSuffix(t.text, ",")); err == nil {
			return i
		}
	}
	return max(stamp-3, 0)
}

// envoy reads Envoy's default format and Istio's, which has added fields over the years:
//
//	[time] "request" status ... "forwarded-for" "agent" "id" "authority" "upstream" [cluster local local remote ...]
func (p *textParser) envoy() bool {
	if p.at(0).open != '[' || p.at(1).open != '"' || !looksLikeTime(p.at(0).text) {
		return false
	}
	r, to := p.row, &p.row.named
	r.offer(to.time, p.tokens[0].text)
	r.offer(to.request, p.tokens[1].text)
	r.offer(to.status, p.at(2).text)
	quoted := 0
	for i := 3; i < len(p.tokens); i++ {
		if quoted++; p.tokens[i].open != '"' {
			quoted = 0
		}
		if quoted == 5 {
			r.offer(to.forwardedFor, p.tokens[i-4].text)
			r.offer(to.userAgent, p.tokens[i-3].text)
			r.offer(to.requestID, p.tokens[i-2].text)
			r.offer(to.host, p.tokens[i-1].text)
			if remote := p.at(i + 4).text; isAddress(lastAddress(remote)) {
				r.offer(to.ip, remote)
			}
			break
		}
	}
	return true
}

// alb reads an AWS Application Load Balancer's log.
func (p *textParser) alb() bool {
	const (
		answered, client, status, request, agent, arrived = 1, 3, 8, 12, 13, 21
	)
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
	// A limiter sees a request when it arrives. A connection that lasted
	// longer than the window would only be late, so it keeps its end.
	if start, err := time.Parse(time.RFC3339, p.at(arrived).text); err == nil && start.Before(end) && end.Sub(start) < DefaultWindow {
		stamp = p.at(arrived).text
	}
	r, to := p.row, &p.row.named
	r.offer(to.time, stamp)
	if address := p.at(client).text; strings.Count(address, ":") > 1 && address[0] != '[' {
		r.offer(to.ip, address[:strings.LastIndexByte(address, ':')]) // IPv6 and a port, without brackets
	} else {
		r.offer(to.ip, address)
	}
	r.offer(to.status, p.at(status).text)
	r.offer(to.request, p.at(request).text)
	r.offer(to.userAgent, unescape(p.at(agent).text))
	return true
}

func tokenize(tokens []token, line string) []token {
	for line != "" && len(tokens) < maxTokens {
		var t token
		switch line[0] {
		case ' ', '\t':
			line = line[1:]
			continue
		case '"':
			t.open = '"'
			t.text, line = cutQuoted(line[1:])
		case '[':
			if end := strings.IndexByte(line, ']'); end > 0 && endsToken(line[end+1:]) && !strings.ContainsAny(line[1:end], `["`) {
				t, line = token{line[1:end], '['}, line[end+1:]
				break
			}
			fallthrough
		default:
			t.text, line = cutWord(line)
		}
		tokens = append(tokens, t)
	}
	return tokens
}

func endsToken(rest string) bool { return rest == "" || rest[0] == ' ' || rest[0] == '\t' }

// cutWord ends a word at a space, unless it reads name="several words".
func cutWord(line string) (word, rest string) {
	for i := range len(line) {
		switch c := line[i]; {
		case c == ' ' || c == '\t':
			return line[:i], line[i:]
		case c == '"' && i > 0 && line[i-1] == '=':
			_, rest = cutQuoted(line[i+1:])
			return line[:len(line)-len(rest)], rest
		}
	}
	return line, ""
}

// cutQuoted ends at a quote that is not escaped and is followed by a space.
// Envoy and Traefik leave the quotes within a field as they are, so it prefers
// an end that leaves those in pairs.
func cutQuoted(line string) (text, rest string) {
	text = line
	for from, paired := 0, true; ; {
		i := strings.IndexByte(line[from:], '"')
		if i < 0 {
			return text, rest
		}
		end := from + i
		from = end + 1
		if backslashes := end - len(strings.TrimRight(line[:end], `\`)); backslashes%2 == 1 {
			continue
		}
		if endsToken(line[from:]) && (paired || len(text) == len(line)) {
			if text, rest = line[:end], line[from:]; paired {
				return text, rest
			}
		}
		paired = !paired
	}
}

// unescape undoes nginx's \x22 and Apache's \".
func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	if plain, err := strconv.Unquote(`"` + text + `"`); err == nil {
		return plain
	}
	return text
}

// lastAddress returns the last entry of a list of addresses, without its port.
func lastAddress(list string) string {
	address := strings.TrimSpace(list[strings.LastIndexByte(list, ',')+1:])
	if strings.Contains(address, ":") {
		if withPort, err := netip.ParseAddrPort(address); err == nil {
			return withPort.Addr().String()
		}
	}
	return address
}

func isAddress(text string) bool {
	if text == "" || text == "-" {
		return false
	}
	_, err := netip.ParseAddr(text)
	return err == nil
}
