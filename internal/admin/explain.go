package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// maxFindings bounds the counters that are read, and the rules that are listed as not matching.
const maxFindings = 100

func (a *api) explain(c call, request *ExplainRequest) (Explanation, error) {
	f := a.survey(c)
	e := Explanation{Scope: f.scope, Rules: []Finding{}, Notes: []string{}}
	var err error
	switch byKey := request.Rule != "" || request.ID != "" || len(request.Key) > 0; {
	case byKey && !request.DescribesNothing():
		err = bad("key", "give a key or describe a request, not both")
	case byKey:
		err = f.explainKey(c, request.Target, &e)
	case request.DescribesNothing():
		err = bad("key", "is required, or else an id, or a request's ip, method, host, path, headers or attrs")
	default:
		err = f.explainRequest(c, request.Description, &e)
	}
	e.conclude()
	return e, err
}

func (f *survey) explainKey(c call, t Target, e *Explanation) error {
	subjects, err := f.resolve(t, true)
	if err != nil {
		return err
	}
	if len(subjects) > maxFindings {
		slices.SortStableFunc(subjects, func(a, b ops.Subject) int { return cmp.Compare(f.refusalCount(b), f.refusalCount(a)) })
		e.Notes = append(e.Notes, fmt.Sprintf("%d rules count by such a key, and %d are shown. Name a rule to see another.", len(subjects), maxFindings))
	}
	for _, s := range subjects[:min(len(subjects), maxFindings)] {
		finding, err := f.inspect(c, s)
		if err != nil {
			return err
		}
		e.Rules = append(e.Rules, finding)
	}
	return nil
}

func (f *survey) refusalCount(s ops.Subject) int64 {
	if listed := f.refusalsOf(s); listed != nil {
		return listed.Refusals()
	}
	return 0
}

// inspect reads a key's counter, as a request of cost 1 would find it.
func (f *survey) inspect(c call, s ops.Subject) (Finding, error) {
	stated, err := s.Limit.Build()
	if err != nil {
		return Finding{}, fmt.Errorf("the limit of the rule %s cannot be used on this node: %w", s.Rule, err)
	}
	rule, _ := f.rule(s.Rule)
	rule.Name = s.Rule // even if no node has it any more
	why := "it has one counter for everybody"
	if len(rule.Key) > 0 {
		why = "it counts by " + strings.Join(rule.Key, " and ")
	} else if rule.Kind != ops.PolicyRule {
		why = "it covers this key"
	}
	if s.Special {
		why += ", and gives this key numbers of its own"
	}
	mode, effect := f.modeOf(rule), f.Agent.Snapshot().OnSubject(s, stated)
	finding := f.finding(s, why, mode)
	switch {
	case mode == rules.Off:
		finding.pass("the rule is off")
	case effect.Unlimited, s.Exempt() && !effect.Renumbered && effect.BlockedFor == 0:
		finding.pass("the key is unlimited")
	default:
		decision := s.Peek(c, f.Engine.Limiter(), effect.Limit)
		finding.judge(ops.LimitOf(effect.Limit), engine.AnswerOf(&decision, effect.BlockedFor))
	}
	return finding, nil
}

func (f *survey) explainRequest(c call, description jsonapi.Description, e *Explanation) error {
	request, err := description.Request()
	if err != nil {
		return err
	}
	if request.Method == "" && request.Path != "" {
		request.Method = http.MethodGet
	}
	attributes := f.Engine.Policy().Attributes(request)
	v, err := f.Engine.DecideAttributes(c, &attributes, engine.Peek)
	if err != nil {
		return err
	}
	found := map[*rules.Rule]Finding{}
	begin := func(r *engine.Result) Finding {
		_, why := attributes.Why(r.Rule)
		if r.Override > 0 {
			why += fmt.Sprintf("; the policy's override %d applies", r.Override)
		}
		if r.KeyMissing {
			why += "; the request lacks " + strings.Join(r.Rule.KeyAttributes(), " or ")
		}
		return f.finding(f.Agent.Subject(v.Counter(r)), why, r.Mode)
	}
	for i := range v.Rules {
		finding := begin(&v.Rules[i])
		finding.judge(ops.LimitOf(v.Rules[i].Limit), v.Rules[i].Answer)
		found[v.Rules[i].Rule] = finding
	}
	for _, m := range v.Skipped {
		finding := begin(&engine.Result{Match: m})
		switch {
		case m.Mode == rules.Off:
			finding.pass("the rule is off")
		case m.Standing == rules.Unlimited:
			finding.pass("the key is unlimited")
		default:
			finding.Key = ""
			finding.pass("the rule skips this request")
		}
		found[m.Rule] = finding
	}

	var unmatched []Finding
	for _, rule := range v.Policy.Rules {
		if finding, ok := found[rule]; ok {
			e.Rules = append(e.Rules, finding)
		} else if len(unmatched) < maxFindings {
			_, why := attributes.Why(rule)
			mode := f.Agent.Snapshot().Mode(rule.OperatorName(), rule.Mode)
			unmatched = append(unmatched, Finding{Rule: rule.OperatorName(), Why: why, Mode: mode.String(), Allowed: true, Verdict: "does not match", Changes: []Change{}})
		}
	}
	e.Rules = append(e.Rules, unmatched...)
	if v.Policy.Fleet != nil || v.Policy.Worker != nil {
		e.Notes = append(e.Notes, "The request's priority is "+attributes.Priority().String()+". The shedders, which depend on the load of the moment, were not asked.")
	}
	return nil
}

func (f *survey) finding(s ops.Subject, why string, mode rules.Mode) Finding {
	finding := Finding{Rule: s.Rule, Matched: true, Why: why, Mode: mode.String(), Key: s.Masked, Refusals: f.refusalCount(s)}
	listed := finding.Refusals > 0
	var changes []ops.Change
	for _, c := range f.Agent.Snapshot().Changes() {
		ofKey := c.Kind != ops.Mode && c.Subject.Is(s)
		if ofKey || c.Kind == ops.Mode && (c.Rule == s.Rule || c.Rule == ops.Everything) {
			changes, listed = append(changes, c), listed || ofKey
		}
	}
	if finding.Changes = f.render(changes...); listed {
		finding.ID = s.ID()
	}
	return finding
}

func (r *Finding) pass(because string) { r.Allowed, r.Verdict = true, "admits: "+because }

func (r *Finding) judge(limit ops.StoredLimit, answer engine.Answer) {
	r.Allowed, r.Reason = answer.Allowed, answer.Reason
	if answer.Reason != engine.MissingKey {
		r.Usage = &Usage{
			Algorithm: limit.Algorithm, Limit: limit.String(), Capacity: limit.Capacity, Remaining: answer.Remaining,
			RetryAfter: jsonapi.CeilMillis(answer.RetryAfter), ResetAfter: jsonapi.CeilMillis(answer.ResetAfter), Degraded: answer.Degraded,
		}
	}
	if r.Verdict = "admits"; answer.Allowed {
		if answer.Delay > 0 {
			r.Verdict += " after a wait of " + Span(answer.Delay)
		}
		return
	}
	if r.Verdict = "refuses: "; r.Mode == rules.Shadow.String() {
		r.Verdict = "would refuse, but is in shadow: "
	}
	switch {
	case answer.Reason == engine.Blocked && slices.ContainsFunc(r.Changes, func(c Change) bool { return c.Kind == ops.Block }):
		r.Verdict += "blocked by an operator, for " + Span(answer.RetryAfter)
	case answer.Reason == engine.Blocked:
		r.Verdict += "locked out for " + Span(answer.RetryAfter)
	case answer.Reason == engine.OverLimit:
		r.Verdict += "over the limit, with room again in " + Span(answer.RetryAfter)
	case answer.Reason == engine.NeverFits:
		r.Verdict += "the request costs more than the limit ever allows"
	case answer.Reason == engine.MissingKey:
		r.Verdict += "the request has no key"
	default:
		r.Verdict += "the store is failing"
	}
}

func (e *Explanation) conclude() {
	var refusing, earlier []string
	for _, r := range e.Rules {
		if enforced := r.Mode == rules.Enforce.String(); enforced && !r.Allowed {
			refusing = append(refusing, r.Rule)
		} else if enforced && r.Refusals > 0 {
			earlier = append(earlier, r.Rule)
		}
		if r.Usage != nil && r.Usage.Degraded {
			e.Scope = Partial
		}
	}
	e.Allowed = len(refusing) == 0
	switch {
	case !e.Allowed:
		e.Summary = "Refused by " + strings.Join(refusing, ", ") + "."
	case len(earlier) > 0:
		e.Summary = "Admitted now, but refused in the last 15 minutes by " + strings.Join(earlier, ", ") + "."
	case !slices.ContainsFunc(e.Rules, func(r Finding) bool { return r.Matched }):
		e.Summary = "Admitted: no rule matches."
	default:
		e.Summary = "Admitted."
	}
}
