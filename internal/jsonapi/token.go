package jsonapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// TokenHeader carries the API's token where Authorization is taken, as it is
// by the client's own under forward-auth.
const TokenHeader = "X-Headgate-Token"

// A Token is a secret that callers must present. It is kept as a hash, so that
// the time a comparison takes says nothing of its length either.
type Token [sha256.Size]byte

// NewToken returns the Token of a secret.
func NewToken(secret string) Token { return sha256.Sum256([]byte(secret)) }

// In reports whether a request carries the token. An empty token never matches.
func (t Token) In(r *http.Request) bool {
	given := r.Header.Get(TokenHeader)
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); given == "" && strings.EqualFold(scheme, "Bearer") {
		given = strings.TrimSpace(bearer)
	}
	hash := NewToken(given)
	return subtle.ConstantTimeCompare(hash[:], t[:]) == 1 && given != ""
}
