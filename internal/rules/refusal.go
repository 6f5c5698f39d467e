package rules

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/headgate/headgate/internal/watch"
	"github.com/headgate/headgate/internal/yamlfile"
)

// The formats in which Headgate can word a refusal.
const (
	FormatProblem   = "problem"
	FormatOpenAI    = "openai"
	FormatAnthropic = "anthropic"
)

const (
	// maxRefusalBody is what Traefik's example relays.
	maxRefusalBody = 64 << 10
	// maxRefusalHeaders, in bytes, leaves room in a proxy's buffer for Headgate's own.
	maxRefusalHeaders = 4 << 10
	plainText         = "text/plain; charset=utf-8"
)

var (
	refusalFields  = []string{"status", "headers", "body", "body_file", "content_type", "format"}
	refusalFormats = []string{FormatProblem, FormatOpenAI, FormatAnthropic}
	// framingHeaders describe the connection or the body's bytes, which net/http alone knows.
	framingHeaders = []string{"Connection", "Content-Encoding", "Content-Length", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
)

// A Refusal is how a policy wants refused requests answered. A rule's has the
// top level's values where it states none.
type Refusal struct {
	// Status replaces 429, unless it is 0.
	Status int
	Header http.Header
	// Body is sent as it stands if ContentType is set. Otherwise Format says how to word one.
	Body, ContentType string
	Format            string
}

// parseRefusal returns inherited, which may be nil, if the field is absent.
func (p *parser) parseRefusal(v yamlfile.Value, inherited *Refusal) *Refusal {
	o, ok := v.Object(refusalFields)
	if !ok {
		return inherited
	}
	r := &Refusal{Format: FormatProblem}
	if inherited != nil {
		*r = *inherited
	}
	r.Status = int(readInteger(o.Get("status"), http.StatusMultipleChoices, 599, int64(r.Status)))
	r.Header = readRefusalHeaders(o.Get("headers"), r.Header)
	p.parseRefusalBody(r, o)
	switch status := o.Get("status"); {
	case !status.Present():
	case r.Status == http.StatusNotModified:
		status.Reject("must be a status that can have a body")
	case r.Status/100 == 3 && r.Header["Location"] == nil:
		status.Warnf("is a redirect that leads nowhere; add headers: {Location: /slow-down}")
	}
	return r
}

func readRefusalHeaders(v yamlfile.Value, inherited http.Header) http.Header {
	entries, _ := v.Entries()
	own, size := http.Header{}, 0
	for _, e := range entries {
		name := http.CanonicalHeaderKey(e.Name)
		switch {
		case !isToken(name):
			e.Rejectf("%s cannot be the name of a header", yamlfile.Quote(e.Name))
		case name == "Content-Type":
			e.Rejectf("is set with content_type, beside the body")
		case slices.Contains(framingHeaders, name), strings.HasPrefix(name, "X-Headgate-"), strings.HasPrefix(name, "Grpc-"):
			e.Rejectf("is a header that only Headgate may set")
		}
		for item := range e.SomeItems() {
			value := yamlfile.As(item, "one line of ASCII text", "", func(text string) (string, bool) { return text, isHeaderText(text) })
			own[name], size = append(own[name], value), size+len(name)+len(": \r\n")+len(value)
		}
	}
	if size > maxRefusalHeaders {
		v.Rejectf("may be at most 4 KiB in all")
	}
	all := http.Header{}
	maps.Copy(all, inherited)
	maps.Copy(all, own)
	return all
}

func isHeaderText(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

func (p *parser) parseRefusalBody(r *Refusal, o yamlfile.Object) {
	body, file, contentType, format := o.Get("body"), o.Get("body_file"), o.Get("content_type"), o.Get("format")
	hasBody := body.Present() || file.Present()
	switch {
	case body.Present() && file.Present():
		file.Failf("cannot be used with body")
	case hasBody && format.Present():
		format.Failf("has no effect beside a body of your own")
	case !hasBody && contentType.Present():
		contentType.Failf("has no effect without body or body_file")
	case format.Present():
		r.Format, r.Body, r.ContentType = refusalFormats[max(format.Choice(refusalFormats), 0)], "", ""
	case file.Present():
		r.Body, r.ContentType = p.readBodyFile(file), cmp.Or(mime.TypeByExtension(filepath.Ext(file.Node.Value)), plainText)
	case body.Present():
		if _, ok := body.Scalar("text, with JSON in quotes"); ok {
			r.Body, r.ContentType = body.Node.Value, plainText
			checkRefusalBody(body, r.Body)
			warnOfUntypedBody(body, contentType)
		}
	}
	r.ContentType = yamlfile.As(contentType, "a media type, such as text/html", r.ContentType, func(text string) (string, bool) {
		mediaType, _, err := mime.ParseMediaType(text)
		return text, err == nil && strings.Contains(mediaType, "/") && isHeaderText(text) && len(text) <= yamlfile.LongestQuoted
	})
}

func warnOfUntypedBody(body, contentType yamlfile.Value) {
	switch text := strings.TrimSpace(body.Node.Value); {
	case contentType.Present():
	case strings.HasPrefix(text, "{") && json.Valid([]byte(text)):
		body.Warnf("looks like JSON, and is sent as plain text; add content_type: application/json")
	case strings.HasPrefix(text, "<") && strings.HasSuffix(text, ">"):
		body.Warnf("looks like HTML, and is sent as plain text; add content_type: text/html")
	}
}

// readBodyFile reads a file that is named relative to the policy, once however many rules name it.
func (p *parser) readBodyFile(v yamlfile.Value) string {
	path, ok := v.Scalar("a file's name")
	if !ok {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(v.Problem("").File), path)
	}
	if body, known := p.bodyFiles[path]; known {
		return body
	}
	file, err := readRegularFile(path)
	if err != nil {
		v.Rejectf("cannot be read: %s", yamlfile.Printable(err.Error()))
		return ""
	}
	body := string(bytes.TrimPrefix(file.Data, []byte("\ufeff")))
	if checkRefusalBody(v, body); p.bodyFiles == nil {
		p.bodyFiles = map[string]string{}
	}
	p.bodyFiles[path] = body
	return body
}

// readRegularFile does not open a pipe or a device, which could block for ever.
func readRegularFile(path string) (watch.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return watch.File{}, errors.New(path + " is not a regular file")
	}
	return watch.ReadFile(path, maxRefusalBody+len("\ufeff"))
}

func checkRefusalBody(v yamlfile.Value, body string) {
	switch {
	case len(body) > maxRefusalBody:
		v.Rejectf("may be at most 64 KiB")
	case !utf8.ValidString(body) || strings.Contains(body, "\x00"):
		v.Rejectf("must be text in UTF-8; save the file in that encoding")
	}
}

// currentBodyFiles reads again the files that the policy's refusals came from. A
// nil Set has none, and a file that cannot be read comes back empty.
func (s *Set) currentBodyFiles() (files []watch.File) {
	if s == nil {
		return nil
	}
	for _, path := range slices.Sorted(maps.Keys(s.bodyFiles)) {
		file, _ := readRegularFile(path) // the reload that follows reports it
		files = append(files, file)
	}
	return files
}

// versionOf is a short hash of a policy's file, and of the bodies that it names.
func (s *Set) versionOf(data []byte) string {
	hash := sha256.New()
	hash.Write(data)
	for _, body := range slices.Sorted(maps.Values(s.bodyFiles)) {
		hash.Write([]byte("\x00" + body))
	}
	return hex.EncodeToString(hash.Sum(nil)[:6])
}
