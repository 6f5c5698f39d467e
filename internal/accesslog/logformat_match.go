package accesslog

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// A shape is what a variable's values look like. It finds the end of a value
// that holds its own separator, and shows when a line has another layout.
type shape int

const (
	anyShape shape = iota
	wordShape
	identShape
	numberShape
	statusShape
	addressShape
	listShape
	timeShape
	requestShape
	pathShape
	decodedPathShape // the server has undone the client's percent-encoding
)

// uriWithQuery is the column of $uri$is_args$args and of %U%q.
const uriWithQuery = "uri_and_args"

func shapeOf(column string) shape {
	switch column {
	case "remote_addr", "client_ip", "addr", "server_addr", "realip_remote_addr", "proxy_protocol_addr":
		return addressShape
	case "status", "status_code":
		return statusShape
	case "msec", "body_bytes_sent", "bytes_sent", "request_length", "request_time", "server_port", "remote_port", "duration", "duration_us":
		return numberShape
	case "host", "server_name", "request_method", "scheme", "server_protocol", "request_id":
		return wordShape
	case "ident":
		return identShape
	case "time_local", "time_iso8601":
		return timeShape
	case "request":
		return requestShape
	case "request_uri":
		return pathShape
	case "uri", uriWithQuery:
		return decodedPathShape
	}
	if strings.HasSuffix(column, "x_forwarded_for") || strings.HasPrefix(column, "upstream_") && !strings.Contains(column, "_http_") {
		return listShape
	}
	return anyShape
}

// fits reports whether text could be the whole of the variable's value.
func (v *variable) fits(text string) bool {
	switch v.shape {
	case wordShape:
		return !strings.ContainsAny(text, " \t")
	case identShape: // an address here is the client, after a field that the format lacks
		return !strings.ContainsAny(text, " \t") && !isAddress(text)
	case numberShape:
		return isNumber(text)
	case statusShape:
		return len(text) == 3 && isNumber(text) || text == "-"
	case addressShape: // Apache may log a name in place of the address
		return text == "" || text == "-" || text == unixPeer || isAddress(text) || v.written[0] == '%' && isName(text) && !strings.Contains(text, ":")
	case listShape: // between spaces, it ends where no comma or colon joins on another entry
		return !strings.HasPrefix(v.after, " ") || !strings.HasSuffix(text, ",") && !strings.HasSuffix(text, " :") &&
			strings.Count(text, " ") == strings.Count(text, ", ")+2*strings.Count(text, " : ")
	case timeShape:
		return looksLikeTime(text) && strings.Count(text, " ") <= 1
	case requestShape:
		verb, _, _ := strings.Cut(text, " ")
		return !strings.HasPrefix(v.after, " ") || !isMethod(verb) || strings.Contains(text, " HTTP/")
	}
	return true
}

// maxTries bounds the work on one line, which a client could otherwise make exponential.
const maxTries = 2000

// A formatParser reads lines by a LogFormat.
type formatParser struct {
	*LogFormat
	row     *row
	columns [][]binding
	values  []string

	tries    int
	furthest int // the variable at which the best attempt failed
}

func newFormatParser(f *LogFormat, r *row) *formatParser {
	p := &formatParser{LogFormat: f, row: r, values: make([]string, len(f.variables))}
	for i := range f.variables {
		p.columns = append(p.columns, f.bindings(r.layout, i))
	}
	return p
}

// parse offers the values of the first of a line's readings that matches: without its prefixes, or with some.
func (p *formatParser) parse(readings ...string) error {
	p.furthest = -1
	for i, line := range readings {
		if line == "" || i > 0 && line == readings[i-1] {
			continue
		}
		p.tries = 0
		if rest, starts := strings.CutPrefix(strings.TrimLeft(line, " "), p.start); starts && p.match(0, rest) {
			p.offer()
			return nil
		}
	}
	if p.furthest < 0 {
		return errors.New("does not start as --log-format does")
	}
	return fmt.Errorf("does not match --log-format at %s", p.variables[p.furthest].written)
}

// match gives each variable from index on the shortest value that lets the rest of the line match.
func (p *formatParser) match(index int, line string) bool {
	if index == len(p.variables) {
		return strings.TrimSpace(line) == ""
	}
	p.furthest = max(p.furthest, index)
	v := &p.variables[index]
	for from := v.width; from <= len(line) && p.tries < maxTries; {
		p.tries++
		end := p.findEnd(index, line, from)
		if end < 0 {
			return false
		}
		p.values[index], from = strings.TrimSpace(line[:end]), end+1
		if v.fits(p.values[index]) && p.match(index+1, line[end+len(v.after):]) {
			return true
		}
		if v.after == "" || v.after[0] == '"' && !p.unescaped {
			return false
		}
	}
	return false
}

// findEnd returns the next place at or after from where a variable's value may end, or -1.
func (p *formatParser) findEnd(index int, line string, from int) int {
	after := p.variables[index].after
	switch {
	case after != "":
	case index == len(p.variables)-1:
		return len(line)
	case p.variables[index+1].shape == pathShape || p.variables[index+1].shape == decodedPathShape: // as in $host$request_uri
		after = "/"
	default: // check has seen that neither value is wanted
		return from
	}
	if after[0] == '"' && !p.unescaped {
		end := indexUnescapedQuote(line, from)
		if end < 0 || !strings.HasPrefix(line[end:], after) {
			return -1
		}
		return end
	}
	if i := strings.Index(line[from:], after); i >= 0 {
		return from + i
	}
	return -1
}

func (p *formatParser) offer() {
	for i, value := range p.values {
		if len(p.columns[i]) == 0 {
			continue
		}
		if !p.unescaped {
			value = unescape(value)
		}
		switch v := &p.variables[i]; {
		case v.shape == decodedPathShape && strings.HasPrefix(value, "/"):
			end := len(value)
			if v.column == uriWithQuery {
				end = strings.IndexByte(value+"?", '?')
			}
			value = (&url.URL{Path: value[:end]}).EscapedPath() + value[end:]
		case v.written == "%q":
			value = strings.TrimPrefix(value, "?")
		}
		p.row.offer(p.columns[i], value)
	}
	if client := p.row.value(ipValue); p.row.values[ipValue].mapped == nil && client != unixPeer && isHostName(client) {
		p.row.warnings |= namedClient
	}
}
