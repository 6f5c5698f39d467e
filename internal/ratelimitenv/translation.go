// Package ratelimitenv turns the environment variables of envoyproxy/ratelimit into
// the flags of "headgate serve".
//
// No variable is passed over in silence. Each one that is set becomes a flag, a note
// that says why it has no effect, or an error if ignoring it would be unsafe.
package ratelimitenv

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Translation is what an environment stands for.
type Translation struct {
	// Flags have the form --name=value, and may hold secrets.
	Flags []string
	// Environment has the OTEL_* variables to set.
	Environment map[string]string
	Notes       []Note
}

// A Note names a variable that is not honoured.
type Note struct{ Variable, Reason string }

// String lists the flags, without their secrets.
func (t Translation) String() string {
	shown := slices.Clone(t.Flags)
	for i, flag := range shown {
		if name, _, _ := strings.Cut(flag, "="); name == "--redis" || name == "--envoy-xds-headers" {
			shown[i] = name + "=(hidden)"
		}
	}
	return strings.Join(shown, " ")
}

// Translate reads variables of the form NAME=VALUE. An empty one counts as unset.
// given reports whether the user has set a flag of serve directly, which then wins.
// The error names every variable that stops the start, and quotes no secret.
func Translate(environ []string, given func(flag string) bool) (Translation, error) {
	t := &translator{given: given, values: map[string]string{}, read: map[string]bool{}}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		t.values[name] = value
	}
	t.listeners()
	t.config()
	t.answers()
	t.metrics()
	t.logs()
	t.tracing()
	t.store()
	t.unread()
	return t.Translation, errors.Join(t.errors...)
}

type translator struct {
	Translation
	given  func(flag string) bool
	values map[string]string
	read   map[string]bool
	errors []error
}

func (t *translator) isSet(name string) bool { return t.values[name] != "" }

// secret returns a value with any spaces that it has.
func (t *translator) secret(name string) string {
	t.read[name] = true
	return t.values[name]
}

func (t *translator) text(name, standard string) string {
	return cmp.Or(strings.TrimSpace(t.secret(name)), standard)
}

// isOn reads a switch that is off by default.
func (t *translator) isOn(name string) bool {
	on, err := strconv.ParseBool(t.text(name, "false"))
	if err != nil {
		t.stop(name, "must be true or false, not %q", t.values[name])
	}
	return on
}

// choice reads one of a few words, in any case. The first is the default.
func (t *translator) choice(name string, words ...string) string {
	word := t.text(name, words[0])
	at := slices.IndexFunc(words, func(known string) bool { return strings.EqualFold(known, word) })
	if at < 0 {
		t.stop(name, "must be one of %s, not %q", strings.Join(words, ", "), word)
	}
	return words[max(at, 0)]
}

func (t *translator) duration(name string) string {
	text := t.text(name, "")
	if d, err := time.ParseDuration(cmp.Or(text, "0")); err != nil || d < 0 {
		t.stop(name, "must be a length of time such as 500ms or 24h, not %q", text)
	}
	return text
}

// set gives a flag a value, unless that is empty. from lists the variables behind it.
func (t *translator) set(flag, value string, from ...string) {
	switch {
	case value == "":
	case t.given(flag):
		t.overridden(flag, from...)
	default:
		t.Flags = append(t.Flags, "--"+flag+"="+value)
	}
}

// pass gives a flag the value of a variable.
func (t *translator) pass(name, flag string) { t.set(flag, t.text(name, ""), name) }

// passSwitch turns a flag on if a variable is.
func (t *translator) passSwitch(name, flag string) {
	if t.isOn(name) {
		t.set(flag, "true", name)
	}
}

func (t *translator) overridden(flag string, names ...string) {
	for _, name := range names {
		t.note(name, fmt.Sprintf("--%s or its HEADGATE_ variable is given, and wins", flag))
	}
}

// note says why a variable has no effect, if it is set.
func (t *translator) note(name, reason string) {
	if t.read[name] = true; t.isSet(name) {
		t.Notes = append(t.Notes, Note{name, reason})
	}
}

func (t *translator) stop(name, format string, args ...any) {
	t.read[name] = true
	t.errors = append(t.errors, fmt.Errorf("%s: %s", name, fmt.Sprintf(format, args...)))
}

// unread notes the variables that nothing has asked for.
func (t *translator) unread() {
	for _, name := range slices.Sorted(maps.Keys(t.values)) {
		if reason := whyUnread(name, t.values[name]); reason != "" && !t.read[name] {
			t.note(name, reason)
		}
	}
}
