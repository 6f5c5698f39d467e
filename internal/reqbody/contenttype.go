package reqbody

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// contentType is what a request's headers say of its body. Many applications pay no
// attention to it, so it never keeps a body from being read as something else.
type contentType struct {
	json, urlEncoded bool
	boundary         string // of a multipart body
	charset          string
}

var (
	errEncoded     = &Error{http.StatusUnsupportedMediaType, "the body must have no Content-Encoding"}
	errCharset     = &Error{http.StatusUnsupportedMediaType, "the body must be in UTF-8"}
	errContentType = malformed("Content-Type can be read in more than one way")

	charsetParameter = regexp.MustCompile(`charset[^=;]*=\s*["']?([^;,"'\s]*)`)
	// multipartType is narrower than the standard. It leaves out the escapes and RFC 2231
	// parameters with which a client could show each parser a different boundary.
	multipartType = regexp.MustCompile(`^(?i)multipart/[\w-]+\s*(?:;\s*charset="?[\w-]+"?\s*)?;\s*boundary=(?:"([^"\\;,]+)"|([^"\\;,\s]+))\s*(?:;\s*charset="?[\w-]+"?\s*)?;?$`)
)

// readContentType refuses a compressed body. One application would expand it and another
// would not, and a gzip header has room for a whole form.
func readContentType(header http.Header) (t contentType, err *Error) {
	for _, coding := range header["Content-Encoding"] {
		if coding = strings.TrimSpace(coding); coding != "" && !strings.EqualFold(coding, "identity") {
			return t, errEncoded
		}
	}
	lines := header["Content-Type"]
	if len(lines) == 0 {
		return t, nil
	}
	if slices.ContainsFunc(lines, func(line string) bool { return line != lines[0] }) {
		return t, errContentType
	}
	lower := strings.ToLower(lines[0])
	if t.charset, err = charsetOf(lower); err != nil {
		return t, err
	}
	if strings.Contains(lower, "multipart/") {
		found := multipartType.FindStringSubmatch(strings.TrimSpace(lines[0]))
		if found == nil || strings.Count(lower, "boundary=") != 1 {
			return t, errContentType
		}
		t.boundary = found[1] + found[2]
		return t, nil
	}
	media, _, _ := strings.Cut(lower, ";")
	t.json, t.urlEncoded = strings.Contains(media, "json"), strings.Contains(lower, "urlencoded")
	return t, nil
}

func charsetOf(lowerType string) (string, *Error) {
	switch strings.Count(lowerType, "charset") {
	case 0:
		return "", nil
	case 1:
		if found := charsetParameter.FindStringSubmatch(lowerType); found != nil {
			return found[1], nil
		}
		return "", nil
	}
	return "", errContentType
}

// checkCharset allows a charset that extends ASCII, which some clients state by
// default, as long as it makes no difference to the texts.
func checkCharset(charset string, texts ...string) *Error {
	switch strings.ToLower(charset) {
	case "", "utf-8", "utf8":
		return nil
	case "us-ascii", "iso-8859-1", "latin1", "windows-1252":
		if !slices.ContainsFunc(texts, func(text string) bool { return strings.ContainsFunc(text, isBeyondASCII) }) {
			return nil
		}
	}
	return errCharset
}

func isBeyondASCII(r rune) bool { return r >= utf8.RuneSelf }

// sameLetters reports whether some parser takes sent for name. Go, .NET and some Java
// ones ignore letter case, Go's even for the Kelvin sign, and C ends a name at a NUL.
func sameLetters(sent, name string) bool {
	for _, r := range sent {
		if r == 0 {
			break
		}
		wanted, size := utf8.DecodeRuneInString(name)
		if size == 0 || r != wanted && foldLetter(r) != foldLetter(wanted) {
			return false
		}
		name = name[size:]
	}
	return name == ""
}

func foldLetter(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
