package httpgate

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

const problemTypes = "https://iana.org/assignments/http-problem-types"

// Problem is an application/problem+json body (RFC 9457).
type Problem struct {
	Type             string   `json:"type"`
	Title            string   `json:"title"`
	Status           int      `json:"status"`
	Detail           string   `json:"detail"`
	ViolatedPolicies []string `json:"violated-policies,omitempty"`
}

// PlainProblem describes an error that is not a limit's refusal.
func PlainProblem(status int, detail string) Problem {
	return Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail}
}

// WriteProblem answers with a [PlainProblem].
func WriteProblem(w http.ResponseWriter, status int, detail string) {
	PlainProblem(status, detail).Write(w)
}

// Write sends the problem as the whole response.
func (p Problem) Write(w http.ResponseWriter) { p.Response().Write(w) }

// Response is the problem as a whole response.
func (p Problem) Response() Response {
	return Response{Status: p.Status, ContentType: "application/problem+json", Body: p.text()}
}

// text is the problem in JSON. It writes the usual one by hand, because reflection
// would be a tenth of the work of refusing a flood.
func (p Problem) text() string {
	if !isPlainText(p.Type) || !isPlainText(p.Title) || !isPlainText(p.Detail) || len(p.ViolatedPolicies) != 1 || !isPlainText(p.ViolatedPolicies[0]) {
		return jsonLine(p)
	}
	var digits [3]byte
	return `{"type":"` + p.Type + `","title":"` + p.Title + `","status":` + string(strconv.AppendInt(digits[:0], int64(p.Status), 10)) +
		`,"detail":"` + p.Detail + `","violated-policies":["` + p.ViolatedPolicies[0] + "\"]}\n"
}

// isPlainText reports text that encoding/json would write as it stands.
func isPlainText(text string) bool {
	for i := range len(text) {
		if needsEscape[text[i]] {
			return false
		}
	}
	return true
}

var needsEscape = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c > '~' || strings.ContainsRune(`"\<>&`, rune(c))
	}
	return table
}()

// ProblemOf explains a refusal. It names rules, and never a key.
func ProblemOf(v *engine.Verdict) Problem {
	p := Problem{Type: problemTypes + "#quota-exceeded", Title: "Too Many Requests", Status: v.Status(), Detail: detail(v)}
	if p.Status == http.StatusServiceUnavailable {
		p.Type, p.Title = problemTypes+"#temporary-reduced-capacity", "Service Unavailable"
	}
	for i := range v.Rules {
		if r := &v.Rules[i]; r.Mode == rules.Enforce && !r.Allowed {
			p.ViolatedPolicies = append(p.ViolatedPolicies, r.Rule.Name)
		}
	}
	if p.ViolatedPolicies == nil {
		p.ViolatedPolicies = []string{v.Name}
	}
	return p
}

func detail(v *engine.Verdict) string {
	retry := " Try again in " + strconv.FormatInt(retrySeconds(v.RetryAfter), 10) + " s."
	if v.Name == engine.AddressBlock {
		return "This address is blocked." + retry
	}
	switch v.Reason {
	case engine.NeverFits:
		if v.Deciding.NotAllowed() {
			return "The request is not allowed under the rule " + v.Name + "."
		}
		return "The request costs more than the limit " + v.Name + " ever allows."
	case engine.MissingKey:
		return "The limit " + v.Name + " needs " + strings.Join(v.Deciding.Rule.KeyNeeds(), " and ") + "."
	case engine.Overloaded:
		return "The service is overloaded." + retry
	case engine.StoreDown, engine.TableNotLoaded:
		return "The limit cannot be checked at the moment." + retry
	case engine.Canceled:
		return "The request ended before its turn came." + retry
	}
	if v.Deciding != nil && v.Deciding.OverShare {
		return "The limit " + v.Name + " is short, and you have had your share of it." + retry
	}
	return "The limit " + v.Name + " is used up." + retry
}
