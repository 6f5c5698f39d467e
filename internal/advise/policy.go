package advise

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/replay"
)

func (a *Answers) measured(traffic *replay.Traffic) replay.Measured {
	if traffic == nil {
		return replay.Measured{Key: a.Selection.KeyAttributes()}
	}
	return traffic.Measured
}

// nextSteps says how to put the policy to use. traffic is nil without logs.
func (a *Answers) nextSteps(traffic *replay.Traffic) []string {
	var steps []string
	measured := a.measured(traffic)
	supplied := slices.DeleteFunc(slices.Concat(measured.Key, measured.Cost), func(name string) bool { return !strings.HasPrefix(name, "attr.") })
	if len(supplied) > 0 {
		steps = append(steps, fmt.Sprintf("The caller must supply %s, from Go or over the decision API. The proxy has no attr.NAME: "+
			"there, name the header.NAME or query.NAME that holds the value.", replay.Printable(strings.Join(supplied, ", "))))
	}
	if traffic == nil {
		return append(steps, "These numbers have not been tried on traffic. Give advise your access logs to see whom they would refuse, "+
			"or run the rule with mode: shadow first, which counts and reports but refuses nobody.")
	}
	return append(steps,
		"Run the policy as it is. In shadow mode the rule counts and reports, but refuses nobody.",
		"Watch whom it would refuse through your busiest days. Give a client that needs more an override, and then remove the mode line to enforce it.")
}

// policy writes a policy of one rule. Given the traffic that was measured, the rule counts as that did, in shadow mode.
func (a *Answers) policy(limit headgate.Limit, traffic *replay.Traffic) string {
	measured := a.measured(traffic)
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	line("version: 1")
	if proxies := a.Selection.TrustedProxies; len(proxies) > 0 {
		line("trusted_proxies: %s", flow(proxies))
	}
	line("rules:\n  - name: %s", limit.Name())
	if paths := a.Selection.Paths; len(paths) > 0 {
		line("    match:\n      path: %s", flow(paths))
	}
	if len(measured.Key) > 0 {
		line("    key: %s", flow(measured.Key))
	}
	if len(measured.Cost) > 0 {
		line("    cost: %s", flow(measured.Cost))
	}
	line("    algorithm: %s\n    rate: %s", limit.Algorithm(), limit.Rate())
	switch limit.Algorithm() {
	case tokenBucket:
		line("    burst: %d", limit.Capacity())
	case leakyBucket:
		if line("    queue: %d", limit.Capacity()-1); limit.Capacity() > 1 {
			line("    max_delay: %s", longestWait(limit))
		}
	}
	if traffic != nil {
		line("    mode: shadow")
	}
	return out.String()
}

// flow writes a value, or a list of several, as one line of YAML.
func flow(values []string) string {
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range values {
		list.Content = append(list.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value})
	}
	if len(values) == 1 {
		list = list.Content[0]
	}
	text, _ := yaml.Marshal(list) // strings always can be
	return strings.TrimSpace(string(text))
}
