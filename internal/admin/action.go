package admin

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

const (
	defaultTerm = time.Hour
	maxTerm     = 366 * 24 * time.Hour

	noSuchChange = "no such change is in force"
)

// An action is one call that changes something. Everything is checked before
// the first thing is changed.
type action struct {
	*survey
	call
	Signature
	Precondition
	term time.Duration

	// writing ends once the store has failed a write, so that the next do not wait for it too.
	writing     context.Context
	stopWriting context.CancelFunc
	// changed holds the changes that were made or undone.
	changed []ops.Change
	outcome Outcome
}

// act checks what all actions have in common, runs one, and reports how far it
// has come. term is nil for an action that has none.
func (a *api) act(c call, signature Signature, precondition Precondition, term *Term, run func(*action) error) (Outcome, error) {
	act := &action{call: c, Signature: Signature{strings.TrimSpace(signature.Reason), strings.TrimSpace(signature.By)}, Precondition: precondition}
	if err := cmp.Or(checkLine("reason", act.Reason, maxReason), checkLine("by", act.By, maxName), act.setTerm(term)); err != nil {
		return Outcome{}, err
	}
	act.survey = a.survey(c)
	act.outcome = Outcome{Scope: a.scopeOf(), StoreName: a.storeName(), Done: []string{}, Notes: []string{}}
	act.writing, act.stopWriting = context.WithCancel(c)
	defer act.stopWriting()

	err := run(act)
	// The answer waits for the audit, as the node may stop straight after it.
	if failed := a.Agent.FlushAudit(act.writing) != nil; failed && a.Agent.Kept() {
		act.outcome.Scope = Unsaved
	} else if failed {
		act.note("The audit line is in this node's log. The other nodes see it once %s answers.", a.storeName())
	}
	if err != nil {
		return Outcome{}, err
	}
	act.reportReach()
	return act.outcome, nil
}

func (act *action) setTerm(term *Term) error {
	act.term = defaultTerm
	switch {
	case term == nil:
	case term.Undo && term.Duration != nil:
		return bad("duration_ms", "cannot be given with undo")
	case !term.Undo && act.Reason == "":
		return bad("reason", "is required, so that the next operator knows why")
	case term.Duration == nil:
	case *term.Duration < 1000 || *term.Duration > maxTerm.Milliseconds():
		return bad("duration_ms", "must be from 1 second to 366 days")
	default:
		act.term = time.Duration(*term.Duration) * time.Millisecond
	}
	return nil
}

// checkNoneNewer fails if the caller has not seen a change that one of these would end or replace.
func (act *action) checkNoneNewer(changes []ops.Change) error {
	for _, like := range changes {
		if inForce, ok := act.Agent.Find(like); ok && act.isNewer(inForce) {
			return fmt.Errorf("%w. %s made it: %s", ops.ErrReplaced, cmp.Or(inForce.By, "Somebody"), inForce.Reason)
		}
	}
	return nil
}

func (p Precondition) isNewer(c ops.Change) bool {
	return p.AsOf != nil && c.Made.UnixMilli() > *p.AsOf
}

func (act *action) makeAll(changes ...ops.Change) error {
	if err := act.checkNoneNewer(changes); err != nil {
		return err
	}
	for _, c := range changes {
		c.Reason, c.By = act.Reason, act.By
		c, reach, err := act.Agent.Make(act.writing, c, act.term)
		if err != nil {
			return err
		}
		act.wrote(c, reach)
		act.record(ops.Action{Action: c.Kind, Rule: c.Rule, Key: c.Target(), Effect: c.Effect(), Ends: c.Ends}, act.describeMade(c))
	}
	return nil
}

// describeMade does not call a change done while a mode keeps it from having any effect.
func (act *action) describeMade(c ops.Change) string {
	term := fmt.Sprintf("for %s, until %s UTC", Span(act.term), c.Ends.Format(time.DateTime))
	mode, whose := act.Agent.Snapshot().Mode(ops.Everything, rules.Enforce), "every rule"
	if rule, err := act.rule(c.Rule); err == nil && mode == rules.Enforce {
		mode, whose = act.modeOf(rule), c.Rule
	}
	switch {
	case c.Kind == ops.Mode && mode > modeNamed(c.Mode):
		act.note("It has no effect while every rule is switched to %s.", mode)
		return fmt.Sprintf("Recorded a switch of %s to %s %s", c.Rule, c.Mode, term)
	case c.Kind == ops.Mode:
		return fmt.Sprintf("Switched %s to %s %s", ruleName(c.Rule), c.Mode, term)
	case mode != rules.Enforce:
		act.note("It has no effect on requests while the mode of %s is %s.", whose, mode)
		return fmt.Sprintf("Recorded the %s of %s under %s %s", c.Kind, c.Target(), ruleName(c.Rule), term)
	case c.Network.IsValid():
		return fmt.Sprintf("Blocked %s everywhere %s", c.Target(), term)
	case c.Kind == ops.Block:
		return fmt.Sprintf("Blocked %s under %s %s", c.Target(), c.Rule, term)
	}
	return fmt.Sprintf("Set %s under %s to %s %s", c.Target(), c.Rule, c.Effect(), term)
}

// undoAll undoes the changes in force that are like these, and fails if there is none.
func (act *action) undoAll(ifNone string, changes ...ops.Change) error {
	if err := act.checkNoneNewer(changes); err != nil {
		return err
	}
	for _, like := range changes {
		if err := act.undo(like); err != nil {
			return err
		}
	}
	if len(act.changed) == 0 {
		return bad("undo", "%s", ifNone)
	}
	return nil
}

// undo does nothing if no change like this one is in force.
func (act *action) undo(like ops.Change) error {
	c, inForce := act.Agent.Find(like)
	if !inForce {
		return nil
	}
	if act.isNewer(c) {
		return ops.ErrReplaced
	}
	reach, err := act.Agent.Undo(act.writing, c)
	if err != nil {
		return err
	}
	act.wrote(c, reach)
	sentence := fmt.Sprintf("Lifted the %s of %s under %s", c.Kind, c.Target(), c.Rule)
	if c.Kind == ops.Mode {
		sentence = fmt.Sprintf("Undid the switch of %s to %s", ruleName(c.Rule), c.Mode)
	} else if c.Network.IsValid() {
		sentence = "Lifted the block of " + c.Target()
	}
	act.record(ops.Action{Action: "undo " + c.Kind, Rule: c.Rule, Key: c.Target(), Effect: c.Effect()}, sentence)
	return nil
}

func (act *action) wrote(c ops.Change, reach ops.Reach) {
	if act.changed = append(act.changed, c); reach == ops.Pending || reach == ops.Unsaved {
		act.outcome.Scope = Scope(reach)
		act.stopWriting()
	}
}

func (act *action) note(format string, args ...any) {
	act.outcome.Notes = append(act.outcome.Notes, fmt.Sprintf(format, args...))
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
