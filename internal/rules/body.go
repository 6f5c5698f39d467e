package rules

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/yamlfile"
)

const (
	defaultMaxBody = 1 << 20
	largestMaxBody = 256 << 20
)

// bodyUse is what a policy says about requests' bodies.
type bodyUse struct {
	max int64
	// attributes names the first few that are read from a body.
	attributes []string
	warned     sync.Once
}

func (a *attributeName) isInBody() bool {
	return a.kind == attrJSON || a.kind == attrForm || a.kind == attrBodyBytes
}

// ReadsBody reports whether the policy has an attribute that comes from a body.
func (s *Set) ReadsBody() bool { return s.body.attributes != nil }

// WarnOfMissingBody is for a front end that has no body to give. If the policy reads
// one it logs that, the first time that it is called. A nil log is [slog.Default], through a queue.
func (s *Set) WarnOfMissingBody(ctx context.Context, log *slog.Logger, why string) {
	if s.ReadsBody() {
		s.body.warned.Do(func() {
			cmp.Or(log, logqueue.Default()).WarnContext(ctx, why+", so attributes from the body are absent", "version", s.Version, "attributes", s.body.attributes)
		})
	}
}

// parseMaxBody must run after everything that names an attribute has been parsed.
func (p *parser) parseMaxBody(v yamlfile.Value) {
	p.body.max = yamlfile.As(v, "a size from 1B to 256MiB, such as 64KiB", defaultMaxBody, func(text string) (int64, bool) {
		size, err := humanize.ParseBytes(strings.ReplaceAll(text, "_", ""))
		return int64(min(size, largestMaxBody)), err == nil && size >= 1 && size <= largestMaxBody
	})
	if v.Present() && !p.ReadsBody() {
		v.Warnf("does nothing, since no rule reads json.PATH, form.NAME or body_bytes; it does not limit other requests")
	}
}

// noteBodyAttribute is called once for each attribute, at its first use in the policy.
func (p *parser) noteBodyAttribute(v yamlfile.Value, a *attribute) {
	if a.isInBody() && len(p.body.attributes) < mostCallerAttrs {
		p.body.attributes = append(p.body.attributes, yamlfile.Printable(a.text))
	}
	switch {
	case a.kind != attrJSON:
	case slices.Contains(strings.Split(a.name, "."), ""):
		v.Rejectf("%s has an empty name; write a path such as json.user.name", yamlfile.Quote(a.text))
	case !isMeant(v) && (strings.ContainsAny(a.name, "[]#") || strings.HasPrefix(a.name, "$.")):
		v.Warnf("%s is taken as names between dots, letter for letter; write json.items.0.id for one item, or json.items.id for each", yamlfile.Quote(a.text))
	}
}

func (v *Attributes) readBody(a *attribute) attributeValue {
	r := &v.request
	var found reqbody.Values
	var err *reqbody.Error
	switch {
	case r.Body == nil && a.kind == attrBodyBytes:
		return a.valueOf(r.Header["Content-Length"])
	case r.Body == nil:
	case a.kind == attrBodyBytes:
		var length int64
		length, err = r.Body.Len(v.set.body.max)
		found.Texts = []string{strconv.FormatInt(length, 10)}
	case a.kind == attrJSON:
		found, err = r.Body.JSON(a.name, r.Header, v.set.body.max)
	case r.Method == http.MethodGet || r.Method == http.MethodHead: // whose query is no stand-in for a form
		found, err = r.Body.Form(a.name, "", r.Header, v.set.body.max)
	default:
		found, err = r.Body.Form(a.name, r.Query, r.Header, v.set.body.max)
	}
	if err != nil {
		return v.unreadable(a, err.Status, err.Problem)
	}
	value := a.valueOf(found.Texts)
	if value.err != nil {
		value.err = &RequestError{Field: a.text, Problem: cmp.Or(found.Doubt, "has several values")}
	}
	return value
}

// Waited reports whether reading the attributes has waited for the network.
func (v *Attributes) Waited() bool { return v.token.waited || v.request.Body.Waited() }

// A ModeSource gives the mode that a rule is in, by its name for operators and the mode that it states.
type ModeSource interface {
	Mode(rule string, stated Mode) Mode
}

// UseModes tells v which rules are off, so that it reads no body from a connection for them.
func (v *Attributes) UseModes(modes ModeSource) { v.modes = modes }

// sparesBody reports whether the rule can be passed over without a look at the body.
func (v *Attributes) sparesBody(rule *Rule) bool {
	if v.modes != nil && v.modes.Mode(rule.OperatorName(), rule.Mode) == Off {
		return true
	}
	return rule.exceptsFirst && rule.except.first(v) >= 0
}

// orderExcept makes the rule test except before match, if that may avoid reading a body.
func (r *Rule) orderExcept() {
	names := func(s selector, is func(*attribute) bool) bool {
		return slices.ContainsFunc(s, func(c clause) bool {
			return slices.ContainsFunc(c, func(one condition) bool { return is(one.attribute) })
		})
	}
	r.exceptsFirst = names(r.match, func(a *attribute) bool { return a.source().kind > attrBearer }) &&
		!names(r.except.clauses, func(a *attribute) bool { return a.source().kind > attrBearer || a.source().kind == attrPathName })
}
