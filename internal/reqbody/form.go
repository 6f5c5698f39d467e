package reqbody

import (
	"net/http"
	"net/url"
	"strings"
)

var errEscape = malformed("has a % that starts no escape")

// Form returns the value of a field of a multipart form or, whatever else Content-Type says,
// of a URL-encoded one. Many frameworks merge query into the form, so that is searched too.
func (b *Body) Form(name, query string, header http.Header, most int64) (Values, *Error) {
	return b.find("form."+name, header, most, func(declared contentType) (Values, *Error) {
		s := formSearch{name: name, folded: foldField(name)}
		if declared.boundary != "" {
			s.readMultipart(b.text, declared.boundary)
		} else if s.readPairs(b.text); s.seen && looksLikeJSON(b.text) {
			return Values{}, errAlsoForm
		}
		inBody := s.seen
		if s.readPairs(query); s.seen && !inBody {
			s.found.Doubt = "is in the query, and not in the body"
		}
		return s.found, s.err
	})
}

// formSearch looks for one field.
type formSearch struct {
	name, folded string

	seen     bool
	spelling string
	found    Values
	err      *Error
}

// wants reports whether some framework takes a field of that name for the one in question.
func (s *formSearch) wants(sent string) bool {
	base, position, indexed := strings.Cut(sent, "[")
	return sameLetters(foldField(sent), s.folded) ||
		indexed && IsPosition(strings.TrimSuffix(position, "]")) && sameLetters(foldField(base), s.folded)
}

func (s *formSearch) add(spelling, value string) {
	switch {
	case !s.seen:
		s.seen, s.spelling, s.found.Texts = true, spelling, []string{value}
		if spelling != s.name {
			s.found.Doubt = otherSpelling
		}
	case spelling != s.spelling, value != s.found.Texts[0]:
		s.err = errRepeated
	}
}

func (s *formSearch) readPairs(text string) {
	for pair := range strings.SplitSeq(text, "&") {
		if s.err != nil {
			return
		}
		s.readPair(pair)
		if !strings.Contains(pair, ";") {
			continue
		}
		// Older parsers also end a pair at a semicolon.
		inWhole := s.seen
		for part := range strings.SplitSeq(pair, ";") {
			s.readPair(part)
		}
		if s.seen && !inWhole {
			s.found.Doubt = "follows a semicolon"
		}
	}
}

func (s *formSearch) readPair(pair string) {
	sent, value, _ := strings.Cut(pair, "=")
	name := unescapeName(sent)
	if !s.wants(name) {
		return
	}
	value, err := url.QueryUnescape(value)
	if err != nil {
		s.err = errEscape
		return
	}
	s.add(name, value)
	if strings.Contains(sent, "%u") {
		s.err = errEscape
	}
}

// narrowEscapes turns the %u0061 that ASP.NET decodes into the %61 that everybody does.
var narrowEscapes = strings.NewReplacer("%u00", "%")

// unescapeName decodes as far as any parser would. PHP ends a name at a NUL, so what
// follows one need not be well formed.
func unescapeName(sent string) string {
	if !strings.ContainsAny(sent, "%+") {
		return sent
	}
	sent = narrowEscapes.Replace(sent)
	if end := strings.Index(sent, "%00"); end >= 0 {
		sent = sent[:end+len("%00")]
	}
	if name, err := url.QueryUnescape(sent); err == nil {
		return name
	}
	return sent
}

// hasField reports whether URL-encoded text has a field that is name, or is nested in it.
func hasField(text, name string) bool {
	folded := foldField(name)
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '&' || r == ';' }) {
		sent, _, isPair := strings.Cut(pair, "=")
		top, _, _ := strings.Cut(strings.TrimLeft(unescapeName(sent), "[ "), "[")
		if isPair && sameLetters(foldField(top), folded) {
			return true
		}
	}
	return false
}

var fieldSeparators = strings.NewReplacer("]", "", "[", "_", ".", "_", " ", "_")

// foldField gives one spelling to the names that PHP, Rack or qs take for the same:
// " user", "user[]" and "[user]" are "user", and "user.name" is "user_name".
func foldField(name string) string {
	if name, _, _ = strings.Cut(name, "\x00"); !strings.ContainsAny(name, "[]. \ufeff") {
		return name
	}
	return fieldSeparators.Replace(strings.Trim(name, "[] \ufeff"))
}
