// Package jwttest is an issuer of JSON Web Tokens, for tests. It signs with the standard
// library alone, so that the library that verifies is checked against something else.
package jwttest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// A Key signs tokens.
type Key struct {
	// ID and Algorithm go in a token's header. A test may change them on a copy.
	ID, Algorithm string
	// JWK is the key as a key set lists it.
	JWK  map[string]string
	sign func(message []byte) []byte
}

var encode = base64.RawURLEncoding.EncodeToString

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func digest(message []byte) []byte {
	sum := sha256.Sum256(message)
	return sum[:]
}

// NewKey makes a key for RS256, ES256 or EdDSA.
func NewKey(id, algorithm string) Key {
	k := Key{ID: id, Algorithm: algorithm}
	switch algorithm {
	case "RS256":
		private := must(rsa.GenerateKey(rand.Reader, 2048))
		k.JWK = map[string]string{"kty": "RSA", "n": encode(private.N.Bytes()), "e": "AQAB"}
		k.sign = func(m []byte) []byte { return must(rsa.SignPKCS1v15(nil, private, crypto.SHA256, digest(m))) }
	case "ES256":
		private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		point := must(private.PublicKey.Bytes())
		k.JWK = map[string]string{"kty": "EC", "crv": "P-256", "x": encode(point[1:33]), "y": encode(point[33:])}
		k.sign = func(m []byte) []byte {
			r, s, _ := ecdsa.Sign(rand.Reader, private, digest(m))
			return append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
		}
	default:
		public, private, _ := ed25519.GenerateKey(nil)
		k.JWK = map[string]string{"kty": "OKP", "crv": "Ed25519", "x": encode(public)}
		k.sign = func(m []byte) []byte { return ed25519.Sign(private, m) }
	}
	k.JWK["kid"] = id
	return k
}

// Secret is a key for HS256.
func Secret(secret string) Key {
	return Key{Algorithm: "HS256", JWK: map[string]string{"kty": "oct", "k": encode([]byte(secret))}, sign: func(m []byte) []byte {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write(m)
		return mac.Sum(nil)
	}}
}

// Sign returns a token whose claims are exactly this JSON.
func (k Key) Sign(claims string) string {
	message := encode(fmt.Appendf(nil, `{"alg":%q,"kid":%q,"typ":"JWT"}`, k.Algorithm, k.ID)) + "." + encode([]byte(claims))
	return message + "." + encode(k.sign([]byte(message)))
}

// Token returns a token for the audience "api" from "https://login.example", which lasts
// an hour. members are its other claims, such as `"sub": "ann"`.
func (k Key) Token(members string) string {
	return k.Sign(fmt.Sprintf(`{"iss": "https://login.example", "aud": "api", "exp": %d, %s}`, time.Now().Add(time.Hour).Unix(), members))
}

// KeySet lists keys in JSON.
func KeySet(keys ...Key) string {
	var listed []map[string]string
	for _, key := range keys {
		listed = append(listed, key.JWK)
	}
	return string(must(json.Marshal(map[string]any{"keys": listed})))
}

// An Issuer is a handler that serves a key set. With no keys, it answers 503.
type Issuer struct {
	mu    sync.Mutex
	keys  []Key
	calls int
}

// Publish replaces the keys.
func (i *Issuer) Publish(keys ...Key) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = keys
}

// Calls counts the requests so far.
func (i *Issuer) Calls() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.calls
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.calls++; len(i.keys) == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	fmt.Fprint(w, KeySet(i.keys...))
}
