package accesslog

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	errNotRequest = errors.New("a message of the server, not a request")
	errSubrequest = errors.New("a request that Cloudflare or a Worker made, not a client")
	errBrokenJSON = errors.New("not valid JSON, or cut short")
	errJSONArray  = errors.New("a JSON array, where one object a line is expected (jq -c '.[]' converts it)")
)

// maxMembers bounds the cache of member names, which a client can add to through its headers.
const maxMembers = 4096

// A jsonParser reads one object a line. A nested member's column name is its
// path, so Caddy's request.headers.User-Agent is "requestheadersuseragent".
type jsonParser struct {
	row     *row
	root    member
	members int
	// hadAddress is whether an earlier line had an address.
	hadAddress bool
	// What the current line says about itself.
	hasLevel, isError, isSubrequest, isCloudFront bool
}

// A member caches what the layout wants from one name at one depth.
type member struct {
	path     string
	bindings []binding
	leads    bool // to a wanted member further down
	children map[string]*member

	ofCloudFront bool
}

func (p *jsonParser) parse(line string) error {
	p.hasLevel, p.isError, p.isSubrequest, p.isCloudFront = false, false, false, false
	p.walk(&p.root, gjson.Parse(line))
	if p.isError || p.hasLevel && !p.row.describesRequest() {
		return errNotRequest
	}
	if p.isBroken(line) {
		return errBrokenJSON
	}
	if p.isSubrequest {
		return errSubrequest
	}
	if p.isCloudFront {
		decodeCloudFront(p.row)
	}
	return nil
}

// isBroken checks a line that looks incomplete. Reading stops where JSON is
// broken, which could leave a proxy's address in place of the client's.
func (p *jsonParser) isBroken(line string) bool {
	hasTime, hasAddress := p.row.value(timeValue) != "" || p.row.value(requestTimeValue) != "", p.row.value(ipValue) != ""
	looksWhole := hasTime && (hasAddress || !p.hadAddress) && strings.HasSuffix(strings.TrimSuffix(line, ","), "}")
	p.hadAddress = p.hadAddress || hasAddress
	return !looksWhole && json.NewDecoder(strings.NewReader(line)).Decode(new(json.RawMessage)) != nil
}

func (p *jsonParser) walk(parent *member, object gjson.Result) {
	object.ForEach(func(name, value gjson.Result) bool {
		m := p.child(parent, name.Str)
		p.isCloudFront = p.isCloudFront || m.ofCloudFront
		switch {
		case value.IsObject():
			if m.leads && m.path != parent.path {
				p.walk(m, value)
			}
		case m.bindings != nil:
			p.row.offer(m.bindings, jsonText(value))
		case m.path == "level":
			p.hasLevel = true
		case m.path == "logger": // Caddy logs a failed request twice
			p.isError = strings.HasPrefix(value.Str, "http.log.error") || strings.HasPrefix(value.Str, "http.handlers")
		case m.path == "workersubrequest":
			p.isSubrequest = p.isSubrequest || value.Bool()
		case m.path == "clientrequestsource": // orangeToOrange is a visitor who came through another zone
			p.isSubrequest = p.isSubrequest || value.Str != "" && value.Str != "eyeball" && value.Str != "orangeToOrange"
		}
		return true
	})
}

func (p *jsonParser) child(parent *member, name string) *member {
	if m := parent.children[name]; m != nil {
		return m
	}
	m := &member{path: strings.Clone(parent.path + fold(name))}
	m.bindings, m.ofCloudFront = p.row.bindings[m.path], isCloudFrontField(name)
	for column := range p.row.bindings {
		m.leads = m.leads || strings.HasPrefix(column, m.path)
	}
	if p.members < maxMembers && len(name) <= 128 {
		if parent.children == nil {
			parent.children = map[string]*member{}
		}
		parent.children[strings.Clone(name)] = m
		p.members++
	}
	return m
}

// jsonText returns a value as text, and a header's list of values as one line.
func jsonText(value gjson.Result) string {
	switch {
	case value.Type == gjson.Null:
		return ""
	case value.Type == gjson.String:
		return strings.TrimSpace(value.Str)
	case !value.IsArray():
		return value.Raw
	}
	var items []string
	for _, item := range value.Array() {
		items = append(items, item.String())
	}
	return strings.Join(items, ", ")
}

// describesRequest tells a request from a server's other messages, which may well name a path or a listener's port.
func (r *row) describesRequest() bool {
	if r.value(methodValue) != "" || r.value(requestValue) != "" || isAddress(r.value(ipValue)) {
		return true
	}
	for i := firstExtra; i < len(r.values); i++ {
		if r.value(i) != "" {
			return true
		}
	}
	return false
}
