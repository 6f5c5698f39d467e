package rules

import (
	"cmp"
	"context"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/spelling"
	"github.com/headgate/headgate/internal/yamlfile"
)

// LogWarnings writes a line for each of the policy's warnings.
func (s *Set) LogWarnings(ctx context.Context, log *slog.Logger) { s.log(ctx, log, s.Warnings) }

func (s *Set) log(ctx context.Context, log *slog.Logger, warnings []Problem) {
	for _, warning := range warnings {
		log.WarnContext(ctx, "policy warning", "version", s.Version, "warning", warning.String())
	}
}

// callerAttrs lists where a policy reads attr.NAME, which only some front ends can supply.
type callerAttrs struct {
	inKeys, elsewhere []Problem
	logged            sync.Once
}

// mostCallerAttrs bounds each list of callerAttrs.
const mostCallerAttrs = 20

func (p *parser) noteCallerAttr(v yamlfile.Value, a *attribute, inKey bool) {
	list, effect := &p.callerAttrs.elsewhere, "; use a header that something in front of Headgate sets"
	if inKey {
		list, effect = &p.callerAttrs.inKeys, ", and on_missing_key decides every request; count by a header, such as header.x-api-key"
	}
	if a.kind == attrCaller && len(*list) < mostCallerAttrs {
		*list = append(*list, Problem(v.Problem(yamlfile.Printable(a.text)+" comes only from the decision API, or from Go with WithAttrs. "+
			"Elsewhere, as in the proxy, it is always absent"+effect)))
	}
}

// AttrKeyWarnings names the keys that use attr.NAME.
func (s *Set) AttrKeyWarnings() []Problem { return s.callerAttrs.inKeys }

// WarnOfMissingAttrs is for a front end that supplies no attr.NAME. It logs where
// the policy reads one, the first time that it is called. A nil log is
// [slog.Default], through a queue.
func (s *Set) WarnOfMissingAttrs(ctx context.Context, log *slog.Logger) {
	if uses := &s.callerAttrs; uses.inKeys != nil || uses.elsewhere != nil {
		uses.logged.Do(func() {
			s.log(ctx, cmp.Or(log, logqueue.Default()), slices.Concat(uses.inKeys, uses.elsewhere))
		})
	}
}

// addressHeaders are the usual values of client_ip_header.
var addressHeaders = []string{
	forwardedFor, forwarded, "X-Real-IP", "CF-Connecting-IP", "True-Client-IP", "CloudFront-Viewer-Address", "Fastly-Client-IP",
	"Fly-Client-IP", "X-Client-IP", "X-Azure-ClientIP", "X-Envoy-External-Address", "X-Original-Forwarded-For", "CF-Connecting-IPv6",
	"X-True-Client-IP", "Client-IP", "X-Forwarded", "Forwarded-For",
}

func (s *Set) warnOfClientIPHeader(v yamlfile.Value) {
	if s.ClientIPHeader() == "" {
		v.Warnf("is never read, because no proxy is trusted to write it; list yours in trusted_proxies, such as [10.0.0.0/8]")
	} else if near := spelling.Slip(s.clientIPHeader, addressHeaders); near != "" && !isMeant(v) {
		v.Warnf("%s is not a header that proxies usually write; did you mean %q?", yamlfile.Quote(v.Node.Value), near)
	}
}

// warnOfHeaderName looks for a pattern, or the name that CGI, nginx or Django gives a header.
func warnOfHeaderName(v yamlfile.Value, name string) {
	switch rest, isVariable := strings.CutPrefix(strings.TrimPrefix(strings.ToLower(name), "$"), "http_"); {
	case isMeant(v):
	case strings.ContainsAny(name, "*|+"):
		v.Warnf("%s is taken as one name, letter for letter; name each header in full", yamlfile.Quote(name))
	case isVariable:
		v.Warnf("%s is a variable's name, and no request has such a header; did you mean %s?",
			yamlfile.Quote(name), yamlfile.Quote(strings.ReplaceAll(rest, "_", "-")))
	}
}

func warnOfAttributeName(v yamlfile.Value, a attributeName) {
	switch odd := yamlfile.OddSpace(a.name); {
	case isMeant(v):
	case odd != "":
		v.Warnf("the name %s has %s; type it again", yamlfile.Quote(a.name), odd)
	case strings.ContainsAny(a.name, "*|+"):
		v.Warnf("%s is taken as one name, letter for letter; name each attribute, in a list", yamlfile.Quote(a.text))
	case a.kind == attrHeader:
		warnOfHeaderName(v, strings.TrimPrefix(a.text, "header."))
	}
}

var capitalM = regexp.MustCompile(`(?:^|/|\s)\s*\d*\s*M\s*$`)

// WarnOfCapitalM warns of a period or a duration such as 1M, which other tools take for a month.
func WarnOfCapitalM(v yamlfile.Value) {
	if v.Present() && strings.Contains(v.Node.Value, "M") && capitalM.MatchString(v.Node.Value) {
		v.Warnf("M is a minute in %s; write min if that is meant, and for a month 30d, or month in a fixed_window", yamlfile.Quote(v.Node.Value))
	}
}

func (r *Rule) warnOfNumbers(o yamlfile.Object) {
	if r.Limit.Validate() != nil || r.overrides != nil || r.numbersFrom != nil {
		return
	}
	spec, capacity := limits.SpecOf(r.Limit), r.Limit.Capacity()
	if maxDelay := o.Get("max_delay"); maxDelay.Present() && spec.Queue == 0 {
		maxDelay.Warnf("does nothing with a queue of 0, in which no request waits; set queue, or leave this out")
	}
	if capacity > 0 && r.cost.fixed > capacity && !spec.Soft {
		o.Get("cost").Warnf("is more than the %d that the limit (%v) ever allows at once, so every request is refused; raise the limit or lower the cost", capacity, spec)
	}
}
