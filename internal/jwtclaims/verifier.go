// Package jwtclaims gives the claims of JSON Web Tokens that verify. It follows an
// issuer's keys, and remembers the tokens that it has verified.
package jwtclaims

import (
	"errors"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/json" // unlike the standard one, it tells "exp" from "EXP"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Result says whether a token verifies, and if not, why.
type Result uint8

// The results. NoKeys is no fault of the token's: the keys have never loaded.
const (
	Verified Result = iota
	Malformed
	WrongAlgorithm
	UnknownKey
	BadSignature
	NoExpiry
	Expired
	NotYetValid
	WrongIssuer
	WrongAudience
	NoKeys
	Results // how many there are
)

var results = [Results]struct{ label, problem string }{
	{"verified", ""},
	{"malformed", "is not a signed JWT of at most 16 KiB"},
	{"algorithm", "names an algorithm that is not accepted"},
	{"unknown_key", "names a key that the issuer does not list"},
	{"signature", "has a signature that does not verify"},
	{"no_expiry", "has no exp"},
	{"expired", "has expired"},
	{"not_yet_valid", "is not valid yet"},
	{"issuer", "is from another issuer"},
	{"audience", "is for another audience"},
	{"no_keys", "cannot be verified until the issuer's keys have loaded"},
}

func (r Result) String() string { return results[r].label }

// Problem completes a sentence that starts with "the token".
func (r Result) Problem() string { return results[r].problem }

const (
	longestToken = 16 << 10
	// clockSkew is how far an issuer's clock may run ahead. Expiry has no such allowance.
	clockSkew = time.Minute
	// mostKeysTried bounds the work for a forged token that names no key.
	mostKeysTried = 8
)

// algorithms is fixed. A key's type decides which of them it can verify, so a public
// key is never taken for an HMAC secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.HS256, jose.HS384, jose.HS512,
}

// A Verifier turns tokens into the part of their claims that its user needs. It is
// safe for concurrent use, and its fields must not change after the first call.
type Verifier[T any] struct {
	Keys *Keys
	// Issuers and Audiences list those that are accepted. An empty list accepts any.
	Issuers, Audiences []string
	// Extract reads a token's claims, which are a JSON object. Its result is shared between calls.
	Extract func(claims string) T

	cache cache[T]
}

// Verify returns what Extract made of the token. waited reports that it waited for keys to load.
func (v *Verifier[T]) Verify(token string) (claims T, result Result, waited bool) {
	now := time.Now()
	keys, waited := v.Keys.inForce(now)
	if known, ok := v.cache.get(token); ok && known.keys == keys && now.Unix() < known.expiry {
		return known.claims, Verified, waited
	}
	signed, expiry, result := v.read(token, now)
	if result == Verified {
		result = keys.check(signed)
	}
	if result == UnknownKey || result == BadSignature || result == NoKeys {
		// An issuer may also put a new key under an old id.
		later, waitedAgain := v.Keys.askEarly(now)
		if waited = waited || waitedAgain; later != keys {
			keys, result = later, later.check(signed)
		}
	}
	if result != Verified {
		v.Keys.rejected[result].Add(1)
		return claims, result, waited
	}
	claims = v.Extract(string(signed.UnsafePayloadWithoutVerification()))
	v.cache.put(token, entry[T]{claims, keys, expiry}, now.Unix())
	return claims, Verified, waited
}

// ReadUnsigned is Verify for a token from a log, whose key may be long gone. It
// checks everything but the signature, as of a time in the past.
func (v *Verifier[T]) ReadUnsigned(token string, at time.Time) (claims T, result Result) {
	signed, _, result := v.read(token, at)
	if result == Verified {
		claims = v.Extract(string(signed.UnsafePayloadWithoutVerification()))
	}
	return claims, result
}

// read checks all but the signature. It comes first, so that a stale or foreign
// token costs no arithmetic and no call to the issuer.
func (v *Verifier[T]) read(token string, now time.Time) (_ *jose.JSONWebSignature, expiry int64, _ Result) {
	if len(token) > longestToken {
		return nil, 0, Malformed
	}
	signed, err := jose.ParseSignedCompact(token, algorithms)
	if _, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return nil, 0, WrongAlgorithm
	}
	// Not jwt.Claims, which refuses the numeric "sub" that some issuers write.
	var stated struct {
		Issuer    string           `json:"iss"`
		Audience  jwt.Audience     `json:"aud"`
		Expiry    *jwt.NumericDate `json:"exp"`
		NotBefore *jwt.NumericDate `json:"nbf"`
	}
	if err != nil || json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &stated) != nil {
		return nil, 0, Malformed
	}
	registered := jwt.Claims{Audience: stated.Audience, Expiry: stated.Expiry, NotBefore: stated.NotBefore}
	switch err := registered.ValidateWithLeeway(jwt.Expected{AnyAudience: v.Audiences, Time: now}, clockSkew); {
	case len(v.Issuers) > 0 && !slices.Contains(v.Issuers, stated.Issuer):
		return nil, 0, WrongIssuer
	case errors.Is(err, jwt.ErrInvalidAudience):
		return nil, 0, WrongAudience
	case errors.Is(err, jwt.ErrNotValidYet):
		return nil, 0, NotYetValid
	case stated.Expiry == nil:
		return nil, 0, NoExpiry
	case err != nil, now.Unix() >= int64(*stated.Expiry):
		return nil, 0, Expired
	}
	return signed, int64(*stated.Expiry), Verified
}

// check verifies a signature. Keys that the token itself carries or points to are never used.
func (s *keySet) check(signed *jose.JSONWebSignature) Result {
	if s == nil {
		return NoKeys
	}
	header, tried := &signed.Signatures[0].Protected, 0
	for i := range s.keys {
		key := &s.keys[i]
		if header.KeyID != "" && key.KeyID != "" && header.KeyID != key.KeyID {
			continue
		}
		if tried++; tried > mostKeysTried {
			break
		}
		if key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if _, err := signed.Verify(key.Key); err == nil {
			return Verified
		}
	}
	if tried == 0 {
		return UnknownKey
	}
	return BadSignature
}
