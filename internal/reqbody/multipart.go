package reqbody

import (
	"io"
	"mime/multipart"
	"net/textproto"
	"regexp"
	"strings"
)

var (
	errMultipart = malformed("the multipart body is broken, or can be read in more than one way")

	// disposition is what browsers and HTTP libraries write, and no more. Parsers disagree
	// on the rest of the standard: escapes in a name, name*, and a repeated parameter.
	disposition = regexp.MustCompile(`^(?i)form-data;\s*name=(?:"([^"\\]*)"|([\w.\[\]-]+))((?:;\s*filename\*?=(?:"(?:[^"\\]|\\.)*"|[^";\s]+))*);?$`)
	// hiddenName is a second name inside quotes, which parsers that search the line would find.
	hiddenName = regexp.MustCompile(`(?i);\s*name[*\d]*\s*=`)
)

func (s *formSearch) readMultipart(text, boundary string) {
	reader := multipart.NewReader(strings.NewReader(text), boundary)
	for parts := 0; s.err == nil; parts++ {
		part, err := reader.NextRawPart()
		switch {
		case err == nil:
			s.readPart(part)
		// A delimiter that this parser passed over, such as one after the last part or in the
		// middle of a line, may start a part for another.
		case err == io.EOF && strings.Count(text, "--"+boundary) == parts+1: // a wrapped EOF is a body cut short
			return
		default:
			s.err = errMultipart
		}
	}
}

func (s *formSearch) readPart(part *multipart.Part) {
	lines := part.Header["Content-Disposition"]
	if len(lines) != 1 {
		s.err = errMultipart
		return
	}
	found := disposition.FindStringSubmatch(lines[0])
	if found == nil || hiddenName.MatchString(found[1]+found[3]) || hidesDisposition(part.Header) {
		s.err = errMultipart
		return
	}
	name, isFile := found[1]+found[2], found[3] != ""
	if name != "_charset_" && !s.wants(name) {
		return
	}
	content, err := io.ReadAll(part)
	value := string(content)
	switch {
	case err != nil:
		s.err = errMultipart
	case !s.wants(name):
		s.err = checkCharset(value)
	default:
		if s.add(name, value); s.err == nil {
			s.err = checkPart(part.Header, value)
		}
		if isFile {
			s.found.Doubt = "is a file"
		}
	}
}

// hidesDisposition looks for a second Content-Disposition inside another header.
func hidesDisposition(header textproto.MIMEHeader) bool {
	for name, lines := range header {
		if name != "Content-Disposition" && strings.Contains(strings.ToLower(name+strings.Join(lines, "")), "disposition") {
			return true
		}
	}
	return false
}

// checkPart refuses a value that only some parsers would decode.
func checkPart(header textproto.MIMEHeader, value string) *Error {
	for _, encoding := range header["Content-Transfer-Encoding"] {
		switch strings.ToLower(encoding) {
		case "7bit", "8bit", "binary":
		default:
			return &Error{errEncoded.Status, "must have no Content-Transfer-Encoding"}
		}
	}
	charset, err := charsetOf(strings.ToLower(strings.Join(header["Content-Type"], ";")))
	if err != nil {
		return err
	}
	return checkCharset(charset, value)
}
