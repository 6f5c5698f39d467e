package accesslog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Fields maps a fixed field or an extra to the columns that hold it. Several
// columns are added up for a number and joined otherwise; none turns it off.
type Fields map[string][]string

// ParseFields reads NAME=COLUMN pairs, such as "time=when" and "cost=in+out".
func ParseFields(pairs []string) (Fields, error) {
	fields := Fields{}
	for _, pair := range pairs {
		name, columns, found := strings.Cut(pair, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		kind, member, _ := strings.Cut(name, ".")
		known := slices.Contains([]string{"time", "key", "cost", "ip", "method", "host", "path", "status", "bearer", "body", "body_bytes"}, name) ||
			member != "" && slices.Contains([]string{"header", "query", "cookie", "attr", "jwt", "json", "form"}, kind)
		if !found || !known {
			return nil, fmt.Errorf("--field %q: write NAME=COLUMN, where NAME is time, key, cost, ip, method, host, path, "+
				"status, header.NAME, query.NAME, cookie.NAME, attr.NAME, bearer, jwt.CLAIM, body, body_bytes, json.PATH or form.NAME", pair)
		}
		fields[name] = strings.FieldsFunc(columns, func(r rune) bool { return r == '+' })
	}
	return fields, nil
}

// The values that every record is built from, in the order of fixedValues.
const (
	timeValue = iota
	ipValue
	methodValue
	hostValue
	pathValue
	statusValue
	dateValue    // beside a time of day in a column of its own
	requestValue // "GET /path HTTP/1.1"
	queryValue   // beside a path without one
	routeValue   // API Gateway's "GET /pets/{id}", for want of a path
	// requestTimeValue is a time to API Gateway, and a duration to nginx.
	requestTimeValue
	firstExtra
)

// fixedValues lists the usual column names of each value, folded, best first.
var fixedValues = [firstExtra]struct{ name, columns string }{
	{"time", "startutc starttime edgestarttimestamp requesttimeepoch timeiso8601 timestamp msec ts time timelocal datetime eventtime requestedat receivedat " +
		"createdat startedat startlocal timeutc timestamputc timestampms epoch unixtime when edgeendtimestamp date"},
	{"ip", "clientip requestclientip ip remoteip requestremoteip remoteaddr requestremoteaddr clienthost clientaddr " +
		"downstreamremoteaddress remoteaddress clientaddress ipaddress sourceip srcip cip httprequestremoteip identitysourceip " +
		"address addr client xforwardedfor httpxforwardedfor proxyaddxforwardedfor proxyprotocoladdr httpxrealip httpcfconnectingip"},
	{"method", "method requestmethod httpmethod csmethod httprequestrequestmethod clientrequestmethod verb"},
	{"host", "requesthost clientrequesthost authority httphost xhostheader cshost host vhost servername domainname domain"},
	{"path", "requesturi requestpath xenvoyoriginpath path uri url requesturl httppath csuristem csuri httprequestrequesturl " +
		"clientrequesturi clientrequestpath endpoint"},
	{"status", "status downstreamstatus responsecode statuscode responsestatus httpstatus scstatus httprequeststatus edgeresponsestatus"},
	{"date", "date day"},
	{"request", "request requestline"},
	{"query", "args querystring requestquery csuriquery"},
	{"route", "resourcepath routekey"},
	{"request time", "requesttime"},
}

// usualColumns lists the names under which logs keep an extra, best first.
func usualColumns(extra string) []string {
	kind, member, _ := strings.Cut(extra, ".")
	member = fold(member)
	switch kind {
	case "header": // as Caddy, Traefik, nginx, Cloudflare and W3C logs name them
		return []string{
			"requestheaders" + member, "request" + member, "http" + member, "clientrequest" + member, "cs" + member,
			"headers" + member, "header" + member, member,
		}
	case "query":
		return []string{"query" + member, "arg" + member}
	case "cookie":
		return []string{"cookie" + member, "cookies" + member}
	case "attr":
		return []string{"attr" + member, "attrs" + member, member}
	case "jwt":
		return []string{"jwt" + member, "jwtclaim" + member, "claims" + member, member}
	case "json", "form":
		return []string{kind + member, member}
	case "body":
		return []string{"requestbody"}
	case "body_bytes": // the last three as Traefik, Caddy and Envoy name it
		return []string{"bodybytes", "httpcontentlength", "requestcontentsize", "bytesread", "bytesreceived"}
	}
	return []string{extra}
}

// fold makes "Client IP", "client_ip" and "clientIp" one name.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// A layout says which columns of a line are wanted, whatever its format.
// Parsers offer columns to cells; one or more cells make a value.
type layout struct {
	values   []value
	cells    int
	bindings map[string][]binding // by folded column name, or position from 1
	// byPosition is set when a text format must offer every token of a line.
	byPosition bool
	named      textBindings
}

type value struct {
	name     string
	number   bool
	mapped   []string // the columns that Fields named, one for each cell
	from, to int      // its cells
}

// unbound returns the first column that Fields named for the value and that none of the bindings fills, or "".
func (v *value) unbound(bindings []binding) string {
	for i, column := range v.mapped {
		if !slices.ContainsFunc(bindings, func(b binding) bool { return b.cell == v.from+i }) {
			return column
		}
	}
	return ""
}

// A binding copies a column into a cell. If several columns fill one cell, the lowest rank wins.
type binding struct{ cell, rank int }

func newLayout(extras []Extra, fields Fields) *layout {
	l := &layout{bindings: map[string][]binding{}}
	for _, fixed := range fixedValues {
		l.add(Extra{Name: fixed.name}, strings.Fields(fixed.columns), fields)
	}
	for _, extra := range extras {
		l.add(extra, usualColumns(strings.ToLower(extra.Name)), fields)
	}
	l.named = newTextBindings(l.bindings)
	return l
}

func (l *layout) add(extra Extra, usual []string, fields Fields) {
	v := value{name: extra.Name, number: extra.Number, from: l.cells}
	mapped, isMapped := fields[strings.ToLower(extra.Name)]
	if isMapped {
		usual, v.mapped = nil, mapped
	}
	for rank, column := range usual {
		l.bindings[column] = append(l.bindings[column], binding{l.cells, rank})
	}
	for i, column := range mapped {
		column = fold(column)
		l.bindings[column] = append(l.bindings[column], binding{l.cells + i, 0})
	}
	l.byPosition = l.byPosition || len(mapped) > 0 || strings.HasPrefix(extra.Name, "attr.")
	l.cells += max(len(mapped), 1)
	v.to = l.cells
	l.values = append(l.values, v)
}

// A row collects the cells of one line.
type row struct {
	*layout
	text  []string
	ranks []int
	// warnings are those that the line has earned so far.
	warnings warningSet
}

func newRow(l *layout) *row {
	return &row{layout: l, text: make([]string, l.cells), ranks: make([]int, l.cells)}
}

func (r *row) reset() {
	clear(r.text)
	r.warnings = 0
}

// offer puts a column's text in the cells that want it. Logs write "-" for nothing.
func (r *row) offer(to []binding, text string) {
	if text == "" || text == "-" {
		return
	}
	for _, b := range to {
		if r.text[b.cell] == "" || b.rank < r.ranks[b.cell] {
			r.text[b.cell], r.ranks[b.cell] = text, b.rank
		}
	}
}

func (r *row) cellsOf(index int) []string {
	v := &r.values[index]
	return r.text[v.from:v.to]
}

func (r *row) value(index int) string {
	cells := r.cellsOf(index)
	if len(cells) == 1 {
		return cells[0]
	}
	return strings.TrimSpace(strings.Join(cells, " "))
}

// timeText is the line's time, with its date when that is a column of its own.
func (r *row) timeText() string {
	text, date := r.value(timeValue), r.value(dateValue)
	if colon := strings.IndexByte(text, ':'); date != "" && (colon == 1 || colon == 2) {
		return date + " " + text
	}
	if text == "" && r.values[timeValue].mapped == nil {
		if text = r.value(requestTimeValue); !strings.Contains(text, ":") {
			return ""
		}
	}
	return text
}

// columnBindings returns the cells that want a column, by its name or by its index from 0.
func (l *layout) columnBindings(name string, index int) []binding {
	return slices.Concat(l.bindings[fold(name)], l.bindings[strconv.Itoa(index+1)])
}

// fills reports whether a column goes to the first cell of a value.
func (l *layout) fills(bindings []binding, index int) bool {
	return slices.ContainsFunc(bindings, func(b binding) bool { return b.cell == l.values[index].from })
}

func (l *layout) timeByPosition() bool {
	mapped := l.values[timeValue].mapped
	return len(mapped) > 0 && onlyDigits(mapped[0]) == mapped[0]
}
