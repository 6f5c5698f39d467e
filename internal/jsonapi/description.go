package jsonapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"

	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/rules"
)

// Description is a request as a JSON body describes it. Every field is optional.
type Description struct {
	IP      string           `json:"ip,omitempty"`
	Method  string           `json:"method,omitempty"`
	Host    string           `json:"host,omitempty"`
	Path    string           `json:"path,omitempty"`
	Headers map[string]Texts `json:"headers,omitempty"`
	// Body is a string that holds the body or, for a JSON body, that JSON itself.
	Body  json.RawMessage `json:"body,omitempty"`
	Attrs map[string]text `json:"attrs,omitempty"`
	Cost  *Whole          `json:"cost,omitempty"`
}

// DescribesNothing reports whether no field was given.
func (d *Description) DescribesNothing() bool { return reflect.ValueOf(*d).IsZero() }

// Request returns what the rules read. The error is a *rules.RequestError.
func (d *Description) Request() (*rules.Request, error) {
	described := &rules.Request{Method: d.Method, Cost: (*int64)(d.Cost)}
	if d.IP != "" {
		if described.IP = rules.ParseAddr(d.IP); !described.IP.IsValid() {
			return nil, BadField("ip", "must be an IPv4 or IPv6 address")
		}
	}
	if len(d.Headers) > 0 {
		described.Header = make(http.Header, len(d.Headers))
		for name, values := range d.Headers {
			if len(values) > 0 {
				name = http.CanonicalHeaderKey(name) // Header.Add would read a long name again for each value
				described.Header[name] = append(described.Header[name], values...)
			}
		}
	}
	if len(d.Attrs) > 0 {
		described.Attrs = make(map[string]string, len(d.Attrs))
		for name, value := range d.Attrs {
			described.Attrs[name] = string(value)
		}
	}
	if len(d.Body) > 0 && string(d.Body) != "null" {
		var body string
		if json.Unmarshal(d.Body, &body) != nil {
			body = string(d.Body)
		}
		described.Body = reqbody.Of(body)
	}
	described.Host = cmp.Or(d.Host, described.Header.Get("Host"))
	described.SetTarget(d.Path)
	return described, nil
}
