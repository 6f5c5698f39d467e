package yamlfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/spelling"
)

// Scalar returns the value's text as written, whatever type YAML would give it.
// want says what it should be, for the message.
func (v Value) Scalar(want string) (string, bool) {
	if v.Node == nil {
		return "", false
	}
	if v.Node.Kind != yaml.ScalarNode || v.IsNull() {
		v.Reject("must be " + want)
		return "", false
	}
	return strings.TrimSpace(v.Node.Value), true
}

// As returns the parsed value, or fallback if it is absent or wrong.
func As[T any](v Value, want string, fallback T, parse func(string) (T, bool)) T {
	text, ok := v.Scalar(want)
	if !ok {
		return fallback
	}
	parsed, ok := parse(text)
	if !ok {
		v.Reject("must be " + want)
		return fallback
	}
	return parsed
}

// Bool is false for a value that is absent or wrong.
func (v Value) Bool() bool {
	return As(v, "true or false", false, func(text string) (b, ok bool) {
		text = strings.ToLower(text)
		return text == "true" || text == "yes", slices.Contains([]string{"true", "yes", "false", "no"}, text)
	})
}

var wordSeparators = strings.NewReplacer("-", "_", " ", "_")

// Choice returns the value's position in options, or -1 if it is absent or wrong.
func (v Value) Choice(options []string) int {
	if v.Node == nil {
		return -1
	}
	text, ok := v.Scalar("one of " + strings.Join(options, ", "))
	if !ok {
		return -1
	}
	i := slices.IndexFunc(options, func(option string) bool {
		return strings.EqualFold(wordSeparators.Replace(option), wordSeparators.Replace(text))
	})
	if i < 0 {
		v.Rejectf("unknown value %s%s", Quote(text), Lazy(func() string { return spelling.Hint(text, options) }))
	}
	return i
}
