package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// maxFindings bounds the counters that are read, and the rules that are listed as not matching.
const maxFindings = 100

func (a *api) explain(c call, request *ExplainRequest) (Explanation, error) {
	f := a.survey(c)
	e := Explanation{Scope: f.scope, StoreName: a.storeName(), Rules: []Finding{}, Notes: []string{}}
	network, hasIP := rules.ParseNetwork(request.IP)
	beyondIP := request.Description
	beyondIP.IP = ""
	onlyIP := hasIP && beyondIP.DescribesNothing()
	var err error
	switch byKey := request.Rule != "" || request.ID != "" || len(request.Key) > 0; {
	case byKey && !request.DescribesNothing():
		err = bad("key", "give a key or describe a request, not both")
	case byKey:
		network, err = f.explainKey(request.Target, &e)
	case request.DescribesNothing():
		err = bad("key", "is required, or else an id, or a request's ip, method, host, path, headers, body or attrs")
	case onlyIP && !network.IsSingleIP():
		network, err = f.explainKey(Target{Key: []string{request.IP}}, &e)
	default:
		if err = f.explainRequest(c, request.Description, &e); err == nil && onlyIP {
			err = f.addCountersOf(network, &e)
		}
	}
	if e.Blocks = f.render(f.nodes, f.blocksOn(network)...); network.IsValid() {
		e.IP = ops.BlockOf(network).Target()
	}
	e.conclude(f.Agent.Snapshot().BlocksAddresses())
	return e, err
}

// explainKey returns the address or network that the key is or holds, if any.
func (f *survey) explainKey(t Target, e *Explanation) (netip.Prefix, error) {
	counters, err := f.resolve(t, true)
	if err != nil {
		return netip.Prefix{}, err
	}
	network, isNetwork := networkOf(t)
	if isNetwork {
		counters = f.withListed(counters, network, t.Rule)
		f.sortByRefusals(counters)
		f.noteUnlisted(network, t.Rule, e)
	} else if len(counters) > 0 {
		network = networkIn(counters[0].Masked)
	}
	return network, f.inspectAll(counters, e)
}

// addCountersOf adds to the explanation of a bare address those of its counters that are in use.
func (f *survey) addCountersOf(address netip.Prefix, e *Explanation) error {
	counters, err := f.ofAddress(address.Addr().String(), f.rules)
	if err != nil {
		return err
	}
	counters = slices.DeleteFunc(f.withListed(counters, address, ""), func(c counter) bool {
		return slices.ContainsFunc(e.Rules, func(r Finding) bool { return r.Rule == c.Rule && r.Key == c.Masked }) || !f.inUse(c)
	})
	e.Rules = slices.DeleteFunc(e.Rules, func(r Finding) bool {
		return !r.Matched && slices.ContainsFunc(counters, func(c counter) bool { return c.Rule == r.Rule })
	})
	f.noteUnlisted(address, "", e)
	return f.inspectAll(counters, e)
}

// noteUnlisted names the counters of an address that cannot be found, as the store holds only hashes of keys.
func (f *survey) noteUnlisted(network netip.Prefix, onlyRule string, e *Explanation) {
	const which = "only the keys that were refused in the last 15 minutes, or have a change, can be found"
	if f.isWide(network) {
		e.Notes = append(e.Notes, "Within a network, "+which+".")
		return
	}
	var compound []string
	for _, rule := range f.rules {
		if len(rule.Key) > 1 && slices.Contains(rule.Key, "ip") && (onlyRule == "" || onlyRule == rule.Name) && len(compound) < mostNamed {
			compound = append(compound, rule.Name)
		}
	}
	if len(compound) > 0 {
		e.Notes = append(e.Notes, fmt.Sprintf("Under %s the address is one part of the key, so %s. Give every part to see another.", strings.Join(compound, ", "), which))
	}
}

func (f *survey) inspectAll(counters []counter, e *Explanation) error {
	if len(counters) > maxFindings {
		f.sortByRefusals(counters)
		e.Notes = append(e.Notes, fmt.Sprintf("This has %d counters, and %d are shown. Name a rule to see another.", len(counters), maxFindings))
	}
	for _, c := range counters[:min(len(counters), maxFindings)] {
		finding, err := f.inspect(c)
		if err != nil {
			return err
		}
		e.Rules = append(e.Rules, finding)
	}
	return nil
}

func (f *survey) sortByRefusals(counters []counter) {
	slices.SortStableFunc(counters, func(a, b counter) int { return cmp.Compare(f.refusalCount(b.Subject), f.refusalCount(a.Subject)) })
}

func (f *survey) refusalCount(s ops.Subject) int64 {
	if listed := f.refusalsOf(s); listed != nil {
		return listed.Refusals()
	}
	return 0
}

func (f *survey) explainRequest(c call, description jsonapi.Description, e *Explanation) error {
	request, err := description.Request()
	if err != nil {
		return err
	}
	if request.Method == "" && request.Body != nil {
		request.Method = http.MethodPost
	} else if request.Method == "" && request.Path != "" {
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
		if r.AnchorProblem != 0 {
			why += "; its windows follow the calendar, as " + r.Rule.AnchorAttribute() + " " + r.AnchorProblem.String()
		} else if _, end := r.Window(); r.Rule.AnchorAttribute() != "" && !end.IsZero() {
			why += "; the key's window ends at " + end.Format(time.RFC3339)
		}
		finding := f.finding(f.Agent.Subject(v.Counter(r)), why, r.Mode)
		finding.Changes = append(finding.Changes, f.sharedChanges(v, r)...)
		if slices.ContainsFunc(finding.Changes, func(c Change) bool { return c.Kind == ops.Override }) {
			finding.Source = fromOperator
		} else if r.Standing == rules.Counted || r.Standing == rules.Unlimited {
			finding.Source = r.WhyNumbers()
		}
		return finding
	}
	for i := range v.Rules {
		finding := begin(&v.Rules[i])
		if r := &v.Rules[i]; r.Unlimited {
			finding.Mode = f.Agent.Snapshot().Mode(r.Rule.OperatorName(), r.Rule.Mode).String()
			finding.pass(fmt.Sprintf("the key is unlimited, and has used %d", r.Used))
		} else {
			finding.judge(ops.LimitOf(r.Limit), r.Answer)
			finding.describeShare(r)
		}
		found[v.Rules[i].Rule] = finding
	}
	for _, m := range v.Skipped {
		finding := begin(&engine.Result{Match: m})
		switch {
		case m.Mode == rules.Off:
			finding.pass("the rule is off")
		case m.Standing == rules.NeedsTable:
			finding.Key, finding.Why = "", "it reads a table that has yet to load"
			finding.Reason, finding.Verdict = engine.TableNotLoaded, "cannot judge the request, which gets 503 if the rule is enforced"
		case v.Reason == engine.TableNotLoaded:
			finding.pass("it is not asked while another rule waits for a table")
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
	if more := len(v.Policy.Rules) - len(found) - len(unmatched); more > 0 {
		e.Notes = append(e.Notes, fmt.Sprintf("%d further rules do not match.", more))
	}
	e.Rules = append(e.Rules, unmatched...)
	if problem := attributes.TokenProblem(); problem != "" {
		e.Notes = append(e.Notes, problem)
	}
	e.Notes = append(e.Notes, attributes.TableNotes()...)
	if v.Policy.Fleet != nil || v.Policy.Worker != nil {
		e.Notes = append(e.Notes, "The request's priority is "+attributes.Priority().String()+". The shedders, which depend on the load of the moment, were not asked.")
	}
	return nil
}

// conclude sums up the findings. enforcesBlocks says whether blocks of addresses are enforced.
func (e *Explanation) conclude(enforcesBlocks bool) {
	var refusing, undecided, earlier []string
	for _, r := range e.Rules {
		name := r.Rule
		if r.Partial {
			name += " as " + r.Key
		}
		switch {
		case r.Mode != rules.Enforce.String():
		case !r.Allowed:
			refusing = append(refusing, name)
		case r.Undecided:
			undecided = append(undecided, name)
		case r.Refusals > 0:
			earlier = append(earlier, name)
		}
		if r.Usage != nil && r.Usage.Degraded {
			e.Scope = Partial
		}
	}
	if len(e.Blocks) > 0 && enforcesBlocks {
		refusing = slices.Insert(refusing, 0, "the block of "+e.Blocks[0].IP)
	} else if len(e.Blocks) > 0 {
		e.Notes = append(e.Notes, "The block of "+e.Blocks[0].IP+" has no effect while every rule is off or in shadow.")
	}
	e.Allowed = len(refusing) == 0
	switch {
	case !e.Allowed:
		e.Summary = "Refused by " + strings.Join(refusing, ", ") + "."
	case len(undecided) > 0:
		e.Summary = "It depends on the key's plan under " + strings.Join(undecided, ", ") + ", which is unknown. Describe a request to be sure."
	case len(earlier) > 0:
		e.Summary = "Admitted now, but refused in the last 15 minutes by " + strings.Join(earlier, ", ") + "."
	case len(e.Rules) == 0 && e.IP != "":
		e.Summary = "No counter of " + e.IP + " was found, and no block covers all of it."
	case !slices.ContainsFunc(e.Rules, func(r Finding) bool { return r.Matched }):
		e.Summary = "Admitted: no rule matches."
	default:
		e.Summary = "Admitted."
	}
}
