package envoy

import (
	"fmt"
	"strings"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/headgate/headgate/internal/rules"
)

// appendEntry builds keys such as "shop,tenant=a,plan=30". Escaping keeps any two
// descriptors apart, whatever a client puts in a value.
func appendEntry(key []byte, name, value string) []byte {
	key = appendEscaped(append(key, ','), name)
	return appendEscaped(append(key, '='), value)
}

func appendEscaped(key []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c == ',' || c == '=' || c == '\\' {
			key = append(key, '\\')
		}
		key = append(key, text[i])
	}
	return key
}

// splitKey undoes appendEntry, for the first most entries.
func splitKey(key string, most int) (domain string, entries []*common.RateLimitDescriptor_Entry) {
	into, text := &domain, []byte(nil)
	for i := 0; i < len(key) && len(entries) <= most; i++ {
		switch c := key[i]; {
		case c == '\\' && i+1 < len(key):
			i++
			text = append(text, key[i])
		case c == ',':
			entries = append(entries, &common.RateLimitDescriptor_Entry{})
			*into, into, text = string(text), &entries[len(entries)-1].Key, nil
		case c == '=' && len(entries) > 0 && into == &entries[len(entries)-1].Key:
			*into, into, text = string(text), &entries[len(entries)-1].Value, nil
		default:
			text = append(text, c)
		}
	}
	*into = string(text)
	return domain, entries[:min(len(entries), most)]
}

// keyspace knows the keys of every rule.
type keyspace struct{}

func (keyspace) Counters(key string) []string { return []string{key} }

// mostMasked is how many entries of a key are shown. A call that brings its own
// limit may have half a million.
const mostMasked = 64

// MaskKey leaves out the domain, which is in the rule's name. The client
// addresses that Envoy supplies are plain, and other values are masked.
func (keyspace) MaskKey(key string) string {
	_, entries := splitKey(key, mostMasked+1)
	parts := make([]string, len(entries))
	for i, entry := range entries {
		if i == mostMasked {
			parts[i] = "and more"
			break
		}
		value := rules.Mask(entry.Value)
		if address := rules.ParseAddr(entry.Value); entry.Key == "remote_address" && address.IsValid() {
			value = address.WithZone("").String()
		}
		quoted := fmt.Sprintf("%q", entry.Key)
		parts[i] = quoted[1:len(quoted)-1] + "=" + value
	}
	return strings.Join(parts, ", ")
}
