// Package jsonapi holds what the decision API and the admin API have in common:
// JSON bodies, the description of a request, and tokens.
package jsonapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/headgate/headgate/internal/rules"
)

const (
	maxBodyBytes = 1 << 20
	maxMillis    = 366 * 24 * 60 * 60 * 1000
)

// BadField returns the error for a field that the caller got wrong.
func BadField(field, format string, args ...any) error {
	return &rules.RequestError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// ReadBody decodes one JSON object, whatever the Content-Type. Its errors name
// the field and never quote a value, which may be a secret.
func ReadBody(w http.ResponseWriter, r *http.Request, into any) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return err
	} else if err != nil {
		return BadField("body", "stalled or was cut short")
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if !bytes.HasPrefix(data, []byte("{")) || !utf8.Valid(data) {
		return BadField("body", "must be a JSON object, in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return explainJSON(err, into)
	}
	if decoder.InputOffset() < int64(len(data)) {
		return BadField("body", "goes on after the JSON object")
	}
	return nil
}

// embeddedPath is the names of embedded structs, which encoding/json puts before a field's.
var embeddedPath = regexp.MustCompile(`^([A-Z]\w*\.)+`)

func explainJSON(err error, into any) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return BadField(embeddedPath.ReplaceAllString(wrong.Field, ""), "must be %s", describeType(wrong.Type))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return BadField("body", "is not valid JSON at byte %d", syntax.Offset)
	}
	// encoding/json has no type for this error.
	if name, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		var known []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(into).Elem()) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" {
				known = append(known, tag)
			}
		}
		return BadField("body", "has the unknown field %.130s; expected %s", name, strings.Join(known, ", "))
	}
	return BadField("body", "ends before the JSON object does")
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Int, reflect.Int64:
		return "a whole number in range"
	case reflect.Bool:
		return "true or false"
	case reflect.Map:
		return "an object"
	case reflect.Slice:
		return "a string or an array of strings"
	}
	return "a string"
}

// text is a string that may also be written as a number or a boolean, as user
// ids and costs often are. Null is the empty string.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, (*string)(t))
	case '{', '[':
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[string]()}
	}
	*t = text(data)
	// Some encoders write 60 as 60.0.
	if whole, ok := strings.CutSuffix(string(data), ".0"); ok {
		*t = text(whole)
	}
	return nil
}

// Texts is a string, a number or a boolean, or an array of them.
type Texts []string

// UnmarshalJSON reads any of those forms.
func (t *Texts) UnmarshalJSON(data []byte) error {
	items := make([]text, 1)
	var err error
	switch data[0] {
	case 'n':
		return nil
	case '[':
		err = json.Unmarshal(data, &items)
	default:
		err = items[0].UnmarshalJSON(data)
	}
	if err != nil {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[Texts]()}
	}
	*t = make(Texts, len(items))
	for i, item := range items {
		(*t)[i] = string(item)
	}
	return nil
}

// Whole is an integer that may also be written as 60.0.
type Whole int64

// UnmarshalJSON reads either form.
func (n *Whole) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseInt(strings.TrimSuffix(string(data), ".0"), 10, 64)
	if err != nil {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[Whole]()}
	}
	*n = Whole(value)
	return nil
}

// ReadMillis converts a field of milliseconds. A zero fallback makes it required.
func ReadMillis(field string, millis *Whole, fallback time.Duration) (time.Duration, error) {
	if millis == nil && fallback > 0 {
		return fallback, nil
	}
	if millis == nil || *millis < 1 || *millis > maxMillis {
		return 0, BadField(field, "must be from 1 to %d (366 days)", int64(maxMillis))
	}
	return time.Duration(*millis) * time.Millisecond, nil
}

// CeilMillis rounds up, so that a caller who waits that long is not early.
func CeilMillis(d time.Duration) int64 {
	millis := d.Milliseconds()
	if d%time.Millisecond > 0 {
		millis++
	}
	return millis
}
