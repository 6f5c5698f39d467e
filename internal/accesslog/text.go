package accesslog

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// textBindings holds, looked up once, the columns that text formats name by their place.
type textBindings struct {
	time, ip, user, host, request, status, bytes []binding
	referer, userAgent, forwardedFor, requestID  []binding
}

func newTextBindings(by map[string][]binding) textBindings {
	// The address in its known place wins over a name=value field, which a client may have written.
	var ip []binding
	for _, b := range by["ip"] {
		ip = append(ip, binding{b.cell, -1})
	}
	return textBindings{
		time: by["time"], ip: ip, user: by["user"], host: by["host"], request: by["request"],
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
	// hostPlace is where the last line that had one kept a host name, counted back from the time. 0 is nowhere.
	hostPlace int
}

var (
	errUnknownLayout = errors.New("a layout that is not recognised; describe it with --log-format")

	timeOfDay     = regexp.MustCompile(`\d\d:\d\d:\d\d|\b1\d{9}\b`)
	serverMessage = regexp.MustCompile(`\[(\w*:)?(?i:debug|info|notice|warn|warning|error|crit|alert|emerg)\]`)
	requestLike   = regexp.MustCompile(`\b(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\b`)
)

// parse offers the fields of a line that follow its syslog header, if it has
// one, and names their format. It returns "" for a layout that it does not know.
func (p *textParser) parse(header, line string) (format string, err error) {
	p.tokens = tokenize(p.tokens[:0], line)
	switch {
	case p.envoy():
		format = "envoy"
	case p.alb():
		format = "alb"
	case p.isELB():
		format, err = "elb", p.elb()
	case p.isHAProxy():
		format, err = "haproxy", p.haproxy()
	default:
		stamp := p.findStamp()
		if stamp < 0 {
			return "", nil
		}
		format, err = "common", p.common(stamp)
	}
	if p.row.byPosition {
		if format == "haproxy" {
			p.offerCaptures(line)
		}
		if header != "" { // positions count the header's words too
			p.tokens = tokenize(tokenize(p.tokens[:0], header), line)
		}
		p.offerAll()
	}
	return format, err
}

// whyUnknown gives the cause for a line that has none of the known layouts.
func whyUnknown(line string) error {
	line = line[:min(len(line), 1000)]
	switch {
	case serverMessage.MatchString(line):
		return errNotRequest
	case timeOfDay.MatchString(line) || requestLike.MatchString(line):
		return errUnknownLayout
	}
	return errNoTime
}

// offerAll offers each token under its position and, if it reads name=value, under that name.
func (p *textParser) offerAll() {
	for i, t := range p.tokens {
		p.row.offer(p.row.bindings[strconv.Itoa(i+1)], unescape(t.text))
		if name, text, found := strings.Cut(t.text, "="); found && t.open == 0 {
			p.row.offer(p.row.bindings[fold(name)], unescape(strings.Trim(text, `"`)))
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

// envoy reads Envoy's default format and Istio's, which has added fields over the years:
//
//	[time] "request" status ... "forwarded-for" "agent" "id" "authority" "upstream" [cluster local local remote ...]
func (p *textParser) envoy() bool {
	if p.at(0).open != '[' || p.at(1).open != '"' || !looksLikeTime(p.at(0).text) {
		return false
	}
	// Envoy's flags follow the status, where other servers write a size or a header.
	if flags := p.at(3); flags.open != 0 || flags.text != "" && isDigit(flags.text[0]) || strings.ContainsAny(flags.text, ".:") {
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
			r.offer(to.ip, lastAddress(p.tokens[i-4].text)) // Envoy appends its peer
			break
		}
	}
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
		end := indexUnescapedQuote(line, from)
		if end < 0 {
			return text, rest
		}
		from = end + 1
		if endsToken(line[from:]) && (paired || len(text) == len(line)) {
			if text, rest = line[:end], line[from:]; paired {
				return text, rest
			}
		}
		paired = !paired
	}
}

// indexUnescapedQuote returns the first quote at or after from that no backslash escapes, or -1.
func indexUnescapedQuote(line string, from int) int {
	for {
		i := strings.IndexByte(line[from:], '"')
		if i < 0 {
			return -1
		}
		at := from + i
		if at == 0 || line[at-1] != '\\' || (at-len(strings.TrimRight(line[:at], `\`)))%2 == 0 {
			return at
		}
		from = at + 1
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
