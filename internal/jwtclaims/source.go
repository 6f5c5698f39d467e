package jwtclaims

import (
	"bytes"
	"cmp"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/headgate/headgate/internal/watch"
)

const (
	mostSourceBytes = 1 << 20
	// The shortest keys that RFC 7518 allows.
	leastSecretBytes = 32
	leastRSABits     = 2048
)

// Source says where keys come from. One of its fields is set.
type Source struct {
	// URL and File give a JSON Web Key Set.
	URL, File string
	// SecretFile has an HMAC secret on each line.
	SecretFile string
}

// name leaves out a URL's query, which may be signed or hold an API key.
func (s Source) name() string {
	address, _, _ := strings.Cut(s.URL, "?")
	return cmp.Or(address, s.File, s.SecretFile)
}

// keySet is one version of the keys. It never changes.
type keySet struct {
	keys []jose.JSONWebKey
	text []byte
}

func (s *keySet) len() int {
	if s == nil {
		return 0
	}
	return len(s.keys)
}

var client = &http.Client{
	Timeout: 10 * time.Second,
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if len(earlier) > 5 || earlier[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
			return errors.New("too many redirects, or one away from https")
		}
		return nil
	},
}

// read never quotes the source's content in an error, as it may be a secret.
func (s Source) read() (*keySet, error) {
	text, err := s.fetch()
	if err != nil {
		return nil, err
	}
	set := &keySet{text: bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))}
	switch {
	case len(text) > mostSourceBytes:
		err = errors.New("is longer than 1 MiB")
	case bytes.HasPrefix(text, []byte("\xff\xfe")), bytes.HasPrefix(text, []byte("\xfe\xff")):
		err = errors.New("is in UTF-16; save it as UTF-8")
	case bytes.Contains(text, []byte("-----BEGIN")):
		err = errors.New("holds PEM; give public keys as a JSON Web Key Set, in jwks_url or jwks_file")
	case s.SecretFile != "":
		set.keys, err = parseSecrets(set.text)
	default:
		set.keys, err = parseKeySet(set.text, s.File != "")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name(), err)
	}
	return set, nil
}

func (s Source) fetch() ([]byte, error) {
	if s.URL == "" {
		file, err := watch.ReadFile(cmp.Or(s.File, s.SecretFile), mostSourceBytes)
		return file.Data, err
	}
	response, err := client.Get(s.URL)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name(), errors.Unwrap(err)) // the outer error quotes the whole URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: answered %d", s.name(), response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, mostSourceBytes+1))
}

func parseSecrets(text []byte) (keys []jose.JSONWebKey, err error) {
	// The lines of a public key set are no secret, and anybody could sign with them.
	if bytes.HasPrefix(text, []byte("{")) && json.Valid(text) {
		return nil, errors.New("holds JSON; give a key set in jwks_file")
	}
	for line := range bytes.Lines(text) {
		switch secret := bytes.TrimSpace(line); {
		case len(secret) == 0:
		case len(secret) < leastSecretBytes:
			return nil, fmt.Errorf("secret %d is shorter than the %d bytes that HS256 needs", len(keys)+1, leastSecretBytes)
		case secret[0] == '#' && bytes.Contains(secret, []byte(" ")):
			return nil, fmt.Errorf("secret %d looks like a comment, and every line would be a secret", len(keys)+1)
		default:
			keys = append(keys, jose.JSONWebKey{Key: secret})
		}
	}
	if len(keys) == 0 || len(keys) > mostKeysTried {
		return nil, fmt.Errorf("must hold 1 to %d secrets, one on each line", mostKeysTried)
	}
	return keys, nil
}

// parseKeySet passes over the keys that it cannot use, as RFC 7517 asks. A secret
// that is served at a URL is one of them.
func parseKeySet(text []byte, allowSecrets bool) (keys []jose.JSONWebKey, err error) {
	var set struct{ Keys []map[string]json.RawMessage }
	err = json.Unmarshal(text, &set)
	switch syntax, broken := errors.AsType[*json.SyntaxError](err); {
	case broken:
		return nil, fmt.Errorf("is not a JSON Web Key Set: its JSON is broken at byte %d", syntax.Offset)
	case set.Keys == nil && bytes.Contains(text, []byte(`"jwks_uri"`)):
		return nil, errors.New("is the issuer's discovery document; use the URL in its jwks_uri")
	case set.Keys == nil:
		return nil, errors.New(`is not a JSON Web Key Set, which reads {"keys": [...]}`)
	}
	for _, members := range set.Keys {
		// Certificates and their thumbprints play no part, so a malformed one must not cost a key.
		maps.DeleteFunc(members, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "x5") })
		raw, _ := json.Marshal(members) // it was JSON a moment ago
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || key.Use != "" && key.Use != "sig" {
			continue
		}
		if secret, isSecret := key.Key.([]byte); !isSecret {
			key = key.Public()
		} else if !allowSecrets || len(secret) < leastSecretBytes {
			continue
		}
		if public, isRSA := key.Key.(*rsa.PublicKey); key.Key != nil && (!isRSA || public.N.BitLen() >= leastRSABits) {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil, errors.New("has no key for signatures: RSA of 2048 bits or more, EC or Ed25519")
	}
	return keys, nil
}
