package reqbody

import (
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
)

var (
	errNotJSON  = malformed("the body must be one JSON value, in UTF-8")
	errRepeated = malformed("is repeated with another value or spelling")
	errNested   = malformed("is inside too many arrays")
	errAlsoForm = malformed("the body can be read both as JSON and as a form")
)

const (
	otherSpelling = "is spelled otherwise in the body"
	// mostArrays bounds how often one search can read the same bytes.
	mostArrays = 8
	// jsonPadding is what parsers skip before a value: white space, and the bytes of a
	// byte order mark or of the wide characters of UTF-16 and UTF-32.
	jsonPadding = " \t\r\n\v\f\x00\xef\xbb\xbf\xfe\xff"
)

// jsonBody is a body that has been checked. Its root does not exist if the body is no JSON at all.
type jsonBody struct {
	root gjson.Result
	err  *Error
}

// JSON returns the values at a path such as "user.name". An array on the way stands for
// each of its items, unless the next name is a position in it.
func (b *Body) JSON(path string, header http.Header, most int64) (Values, *Error) {
	return b.find("json."+path, header, most, func(declared contentType) (Values, *Error) {
		if b.json == nil {
			b.json = checkJSON(b.text, declared)
		}
		if !b.json.root.Exists() {
			return Values{}, b.json.err
		}
		// An application that goes by Content-Type must not find another value than one that does not.
		if top, _, _ := strings.Cut(path, "."); declared.urlEncoded && hasField(b.text, top) {
			return Values{}, errAlsoForm
		}
		var s jsonSearch
		s.visit(b.json.root, path, 0)
		return s.found, s.err
	})
}

// checkJSON refuses what a lenient parser might read: comments, NaN, trailing data, UTF-16.
func checkJSON(text string, declared contentType) *jsonBody {
	if text == "" || !declared.json && !looksLikeJSON(text) {
		return &jsonBody{}
	}
	text = strings.TrimPrefix(text, "\ufeff")
	if !utf8.ValidString(text) || !json.Valid(unsafe.Slice(unsafe.StringData(text), len(text))) {
		return &jsonBody{err: errNotJSON}
	}
	return &jsonBody{root: gjson.Parse(text)}
}

func looksLikeJSON(text string) bool {
	for {
		for text != "" && strings.IndexByte(jsonPadding, text[0]) >= 0 {
			text = text[1:]
		}
		switch {
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text[2:], "*/")
		case strings.HasPrefix(text, "//"), strings.HasPrefix(text, "#"), strings.HasPrefix(text, ")]}'"):
			end := strings.IndexAny(text, "\r\n")
			if end < 0 {
				return false
			}
			text = text[end:]
		default:
			return strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")
		}
	}
}

type jsonSearch struct {
	found Values
	err   *Error
}

// visit adds what value has at path, which is empty at the end of the way.
func (s *jsonSearch) visit(value gjson.Result, path string, arrays int) {
	name, rest, _ := strings.Cut(path, ".")
	switch {
	case value.IsArray():
		s.visitArray(value, path, arrays+1)
	case path == "":
		s.found.add(JSONText(value))
	case value.IsObject():
		s.visit(s.member(value, name), rest, arrays)
	default:
		s.found.add("")
	}
}

func (s *jsonSearch) visitArray(array gjson.Result, path string, arrays int) {
	if arrays > mostArrays {
		s.err = errNested
		return
	}
	name, rest, _ := strings.Cut(path, ".")
	if IsPosition(name) {
		s.visit(array.Get(name), rest, arrays)
		return
	}
	empty := true
	array.ForEach(func(_, item gjson.Result) bool {
		empty = false
		s.visit(item, path, arrays)
		return s.err == nil
	})
	if empty {
		s.found.add("")
	}
}

// member returns the member of that name, in whatever spelling.
func (s *jsonSearch) member(object gjson.Result, name string) (found gjson.Result) {
	var spelling string
	object.ForEach(func(key, value gjson.Result) bool {
		switch {
		case !sameLetters(key.Str, name):
		case !found.Exists():
			found, spelling = value, key.Str
		case key.Str != spelling, !sameValue(found, value):
			s.err = errRepeated
		}
		return s.err == nil
	})
	if found.Exists() && spelling != name {
		s.found.Doubt = otherSpelling
	}
	return found
}

func sameValue(a, b gjson.Result) bool {
	return a.Raw == b.Raw || a.Type == gjson.String && b.Type == gjson.String && a.Str == b.Str
}

// IsPosition reports whether a name in a path can be a position in an array, from 0.
func IsPosition(name string) bool {
	return name != "" && len(name) < 10 && strings.Trim(name, "0123456789") == ""
}

// JSONText is a value as rules see it. Null is absent, and every object is "{}".
func JSONText(value gjson.Result) string {
	switch value.Type {
	case gjson.Number:
		return numberText(value)
	case gjson.JSON:
		return "{}"
	case gjson.Null:
		return ""
	}
	return value.String()
}

// numberText gives 42, 42.0 and 4.2e1 one spelling. An integer keeps all its digits.
func numberText(number gjson.Result) string {
	switch size := math.Abs(number.Num); {
	case size == 0:
		return "0"
	case !strings.ContainsAny(number.Raw, ".eE"):
		return number.Raw
	case size >= 1e-6 && size < 1e21:
		return strconv.FormatFloat(number.Num, 'f', -1, 64)
	}
	return strconv.FormatFloat(number.Num, 'g', -1, 64)
}
