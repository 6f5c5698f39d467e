package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

const (
	defaultTerm        = time.Hour
	maxTerm            = 366 * 24 * time.Hour
	maxReason, maxName = 200, 64
	// shortestSecret is the shortest key that is masked where a reason repeats it.
	shortestSecret = 8
)

// An action is one call that changes something. Everything is checked before
// the first thing is changed.
type action struct {
	*survey
	call
	Signature
	term    time.Duration
	outcome Outcome
}

func (a *api) begin(c call, signature Signature, term *Term, key []string) (*action, error) {
	act := &action{call: c, Signature: Signature{strings.TrimSpace(signature.Reason), strings.TrimSpace(signature.By)}, term: defaultTerm}
	if err := cmp.Or(checkLine("reason", act.Reason, maxReason), checkLine("by", act.By, maxName)); err != nil {
		return nil, err
	}
	switch {
	case term == nil:
	case term.Undo && term.Duration != nil:
		return nil, bad("duration_ms", "cannot be given with undo")
	case !term.Undo && act.Reason == "":
		return nil, bad("reason", "is required, so that the next operator knows why")
	case term.Duration == nil:
	case *term.Duration < 1000 || *term.Duration > maxTerm.Milliseconds():
		return nil, bad("duration_ms", "must be from 1 second to 366 days")
	default:
		act.term = time.Duration(*term.Duration) * time.Millisecond
	}
	for _, part := range key {
		if len(part) >= shortestSecret && !rules.LooksMasked(part) && !rules.ParseAddr(part).IsValid() {
			act.Reason = strings.ReplaceAll(act.Reason, part, rules.Mask(part))
		}
	}
	act.survey = a.survey(c)
	act.outcome = Outcome{Scope: a.scopeOf(), Done: []string{}, Notes: []string{}, Changes: []Change{}}
	return act, nil
}

func checkLine(field, text string, most int) error {
	if utf8.RuneCountInString(text) > most || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return bad(field, "must be one line of at most %d characters", most)
	}
	return nil
}

func (a *api) reset(c call, request *ResetRequest) (Outcome, error) {
	act, err := a.begin(c, request.Signature, nil, request.Key)
	if err != nil {
		return Outcome{}, err
	}
	subjects, err := act.some(request.Target, request.AllRules)
	if err != nil {
		return Outcome{}, err
	}
	for _, s := range subjects {
		if err := s.Reset(c, a.Engine.Limiter()); err != nil {
			return Outcome{}, err
		}
		act.record(ops.Action{Action: "reset", Rule: s.Rule, Key: s.Masked}, "Reset "+s.Masked+" under "+s.Rule)
		if block, ok := a.Agent.Snapshot().Find(ops.Change{Kind: ops.Block, Rule: s.Rule, Subject: s}); ok {
			if err := act.undo(block); err != nil {
				return Outcome{}, err
			}
		}
	}
	return act.outcome, nil
}

func (a *api) block(c call, request *BlockRequest) (Outcome, error) {
	act, err := a.begin(c, request.Signature, &request.Term, request.Key)
	if err != nil {
		return Outcome{}, err
	}
	subjects, err := act.some(request.Target, request.AllRules)
	if err != nil {
		return Outcome{}, err
	}
	changes := make([]ops.Change, len(subjects))
	for i, s := range subjects {
		changes[i] = ops.Change{Kind: ops.Block, Rule: s.Rule, Subject: s}
	}
	return act.finish(request.Undo, changes...)
}

func (a *api) override(c call, request *OverrideRequest) (Outcome, error) {
	act, err := a.begin(c, request.Signature, &request.Term, request.Key)
	if err != nil {
		return Outcome{}, err
	}
	s, err := act.one(request.Target, "")
	if err != nil {
		return Outcome{}, err
	}
	change := ops.Change{Kind: ops.Override, Rule: s.Rule, Subject: s}
	switch {
	case !request.Undo:
		change.Numbers, err = request.apply(s.Limit)
	case request.Numbers != Numbers{}:
		err = bad("undo", "cannot be given with numbers or unlimited")
	}
	if err != nil {
		return Outcome{}, err
	}
	return act.finish(request.Undo, change)
}

func (a *api) switchRule(c call, request *RuleRequest) (Outcome, error) {
	change := ops.Change{Kind: ops.Mode, Rule: request.Rule, Mode: strings.ToLower(request.Mode)}
	switch {
	case request.All == (request.Rule != ""):
		return Outcome{}, bad("rule", "give one rule, or else all")
	case request.Undo && change.Mode != "":
		return Outcome{}, bad("mode", "cannot be given with undo")
	case !request.Undo && !slices.Contains(rules.Modes, change.Mode):
		return Outcome{}, bad("mode", "must be enforce, shadow or off")
	case request.All && change.Mode == rules.Enforce.String():
		return Outcome{}, bad("mode", "must be shadow or off for all rules; undo gives each its own mode back")
	case request.All:
		change.Rule = ops.Everything
	}
	act, err := a.begin(c, request.Signature, &request.Term, nil)
	if err != nil {
		return Outcome{}, err
	}
	if !request.All && !request.Undo {
		if _, err := act.rule(change.Rule); err != nil {
			return Outcome{}, err
		}
	}
	return act.finish(request.Undo, change)
}

// finish makes the changes, or undoes those like them.
func (act *action) finish(undo bool, changes ...ops.Change) (Outcome, error) {
	if !undo && changes[0].Kind != ops.Mode && !act.Agent.HasRoom(changes) {
		return Outcome{}, ops.ErrFull
	}
	for _, c := range changes {
		var err error
		if !undo {
			err = act.make(c)
		} else if inForce, ok := act.Agent.Snapshot().Find(c); ok {
			err = act.undo(inForce)
		}
		if err != nil {
			return Outcome{}, err
		}
	}
	if len(act.outcome.Done) > 0 {
		return act.outcome, nil
	}
	if changes[0].Kind == ops.Block {
		return Outcome{}, bad("undo", "no operator has blocked this key; reset lifts a lockout")
	}
	return Outcome{}, bad("undo", "no such change is in force")
}

func (act *action) make(c ops.Change) error {
	c.Reason, c.By = act.Reason, act.By
	c, reach, err := act.Agent.Make(act, c, act.term)
	if err != nil {
		return err
	}
	act.changed(c, reach)
	sentence := fmt.Sprintf("Switched %s to %s", ruleName(c.Rule), c.Mode)
	switch c.Kind {
	case ops.Block:
		sentence = fmt.Sprintf("Blocked %s under %s", c.Subject.Masked, c.Rule)
	case ops.Override:
		sentence = fmt.Sprintf("Set %s under %s to %s", c.Subject.Masked, c.Rule, c.Effect())
	}
	act.record(ops.Action{Action: c.Kind, Rule: c.Rule, Key: c.Subject.Masked, Effect: c.Effect(), Ends: c.Ends},
		fmt.Sprintf("%s for %s, until %s UTC", sentence, Span(act.term), c.Ends.Format(time.DateTime)))
	act.warn(c)
	return nil
}

// warn says when something else keeps a change from having the effect that was meant.
func (act *action) warn(c ops.Change) {
	rule, err := act.rule(c.Rule)
	if err != nil {
		return
	}
	_, blocked := act.Agent.Snapshot().Find(ops.Change{Kind: ops.Block, Rule: c.Rule, Subject: c.Subject})
	switch mode := act.modeOf(rule); {
	case c.Kind == ops.Mode && mode.String() != c.Mode:
		act.note("Every rule is switched to %s, which wins while it lasts.", mode)
	case c.Kind != ops.Mode && mode != rules.Enforce:
		act.note("The mode of %s is %s, so it refuses nobody.", c.Rule, mode)
	case c.Kind == ops.Override && blocked:
		act.note("The key is also blocked, which wins while it lasts.")
	case c.Kind == ops.Override && c.Numbers != nil:
		if finding, err := act.inspect(act.call, c.Subject); err == nil && !finding.Allowed {
			act.note("The rule still %s. A reset clears what the key has used, and any lockout.", finding.Verdict)
		}
	}
}

func (act *action) note(format string, args ...any) {
	act.outcome.Notes = append(act.outcome.Notes, fmt.Sprintf(format, args...))
}

func (act *action) undo(c ops.Change) error {
	reach, err := act.Agent.Undo(act, c)
	if err != nil {
		return err
	}
	act.changed(c, reach)
	sentence := fmt.Sprintf("Lifted the %s of %s under %s", c.Kind, c.Subject.Masked, c.Rule)
	if c.Kind == ops.Mode {
		sentence = fmt.Sprintf("Undid the switch of %s to %s", ruleName(c.Rule), c.Mode)
	}
	act.record(ops.Action{Action: "undo " + c.Kind, Rule: c.Rule, Key: c.Subject.Masked, Effect: c.Effect()}, sentence)
	return nil
}

func (act *action) changed(c ops.Change, reach ops.Reach) {
	if act.outcome.Changes = append(act.outcome.Changes, act.render(c)...); reach == ops.Pending {
		act.outcome.Scope = Pending
	}
}

// record writes the audit line, as a warning so that a quiet log has it too.
func (act *action) record(line ops.Action, sentence string) {
	line.Reason, line.By, line.From = act.Reason, act.By, act.peer
	act.Agent.Audit(line)
	fields := []any{"action", line.Action, "rule", line.Rule}
	for _, field := range [][2]string{{"key", line.Key}, {"effect", line.Effect}, {"reason", line.Reason}, {"by", line.By}} {
		if field[1] != "" {
			fields = append(fields, field[0], field[1])
		}
	}
	if !line.Ends.IsZero() {
		fields = append(fields, "ends", line.Ends)
	}
	act.Log.Warn("audit", append(fields, "from", line.From, "scope", string(act.outcome.Scope))...)
	act.outcome.Done = append(act.outcome.Done, sentence+".")
}

func ruleName(rule string) string {
	if rule == ops.Everything {
		return "every rule and shedder"
	}
	return rule
}
