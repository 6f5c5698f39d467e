package rules

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// readingsOf returns the normalised paths that servers may take a request's
// path for. Servlet containers drop ";parameters", IIS and WHATWG parsers take
// a backslash for a slash, and many routers keep %2F inside its segment. No one
// reading is safe, since each hides some path from the servers that lack it.
//
// The first merges the most spellings, so keys are made of it. Most paths have no others.
func readingsOf(raw string) (first string, others []string) {
	if isNormal(raw) {
		return raw, nil
	}
	if !strings.ContainsAny(raw, `%;\`) {
		return normalisePath(raw), nil
	}
	var all []string
	for _, decoded := range []string{withoutParameters(percentDecode(withoutParameters(raw))), percentDecode(raw)} {
		all = append(all, cleanPath(strings.ReplaceAll(decoded, `\`, "/")), cleanPath(decoded))
	}
	for _, reading := range append(all[1:], normalisePath(slashesKept.Replace(raw))) {
		if reading != all[0] && !slices.Contains(others, reading) {
			others = append(others, reading)
		}
	}
	return all[0], others
}

// isNormal reports, in one pass, that a path is its own only reading, as most are.
// It may say no to one that is.
func isNormal(p string) bool {
	for i := 1; i < len(p); i++ {
		switch c := p[i]; {
		case 'a' <= c && c <= 'z', '0' <= c && c <= '9', c == '-', c == '_':
		case c != '/' && c != '.', p[i-1] == '/':
			return false
		}
	}
	return p != "" && p[0] == '/' && p[len(p)-1] != '/'
}

// slashesKept escapes %2F once more, so that it is still %2f after the path is decoded.
var slashesKept = strings.NewReplacer("%2f", "%252f", "%2F", "%252f")

func withoutParameters(p string) string {
	if !strings.Contains(p, ";") {
		return p
	}
	var kept strings.Builder
	for segment := range strings.SplitSeq(strings.TrimPrefix(p, "/"), "/") {
		segment, _, _ = strings.Cut(segment, ";")
		kept.WriteByte('/')
		kept.WriteString(segment)
	}
	return kept.String()
}

// normaliseSegment gives a value of path.NAME the form that it has in a reading.
func normaliseSegment(segment string) string {
	segment = strings.ToLower(percentDecode(segment))
	if i := strings.IndexByte(segment, ';'); i > 0 {
		segment = segment[:i]
	}
	return strings.ReplaceAll(segment, "/", "%2f")
}

// normalisePath makes the spellings of one path equal. An absent path stays empty.
func normalisePath(p string) string { return cleanPath(percentDecode(p)) }

func cleanPath(p string) string {
	if p == "" {
		return ""
	}
	if p[0] != '/' {
		p = "/" + p
	}
	return path.Clean(strings.ToLower(p))
}

// percentDecode leaves a malformed escape as it is and still decodes the rest,
// where url.PathUnescape would give up on the whole.
func percentDecode(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	decoded := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				c = byte(n)
				i += 2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}
