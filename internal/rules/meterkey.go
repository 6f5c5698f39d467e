package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/yamlfile"
)

// maxMeteredPart bounds each part of a key's name, in bytes.
const maxMeteredPart = 256

// MeterKey writes one of the rule's keys as totals and events hold it.
//
// A part that may be a credential is masked, and one that is very long is cut short.
// digest has the SHA-256 of each such part in hex, so that whoever knows the value
// can find its row. It is empty if name is the whole key. Parts are joined by ", ".
func (r *Rule) MeterKey(key string) (name, digest string) {
	if twin, ok := PreflightOf(key); ok {
		name, digest = r.MeterKey(twin)
		return name + " (preflight)", digest
	}
	if len(r.key) == 0 || strings.HasPrefix(key, markAddress) {
		return r.MaskKey(key), ""
	}
	var digests []string
	parts := splitKey(key)
	for i, part := range parts {
		switch {
		case i >= len(r.key) || r.key[i].maybeCredential():
			parts[i] = Mask(part)
		case len(part) > maxMeteredPart:
			parts[i] = yamlfile.Printable(strings.ToValidUTF8(part[:maxMeteredPart], "")) + "…"
		default:
			parts[i] = yamlfile.Printable(part)
			continue
		}
		sum := sha256.Sum256([]byte(part))
		digests = append(digests, hex.EncodeToString(sum[:]))
	}
	return strings.Clone(strings.Join(parts, ", ")), strings.Join(digests, ", ")
}

// maybeCredential holds for a table's cell too, if that is the very credential that the table is looked up by.
func (a *attribute) maybeCredential() bool {
	if t := a.table; t != nil {
		return credentialName.MatchString(a.text) || a.column > 0 && t.spec.Keys == tables.Exact && t.by.maybeCredential() &&
			tables.FoldColumn(t.spec.Columns[a.column-1]) == tables.FoldColumn(t.spec.KeyColumn)
	}
	return a.kind == attrHeader || a.kind == attrCookie || a.kind == attrQuery || a.kind == attrBearer || credentialName.MatchString(a.text)
}

// credentialName matches attributes such as form.user[password] and json.refresh_token.
var credentialName = regexp.MustCompile(`(?i)(password|passwd|passphrase|pwd|secret|token|api[-_]?key)\]?$`)
