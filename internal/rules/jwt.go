package rules

import (
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/headgate/headgate/internal/jwtclaims"
	"github.com/headgate/headgate/internal/reqbody"
)

// jwtSettings is a policy's jwt field, and the claims that its rules read.
type jwtSettings struct {
	from     *attribute
	claims   []*attribute
	verifier jwtclaims.Verifier[claimValues]
	// keysAt is where the policy names its keys, for an error in their file.
	keysAt Problem
}

// claimValues has a value for each of the policy's claims. Requests with one token share it.
type claimValues []attributeValue

// token is the result of verifying a request's token.
type token struct {
	checked, sent, waited bool
	result                jwtclaims.Result
	claims                claimValues
}

// JWTKeys returns the keys that verify tokens, or nil if the policy has no jwt.
func (s *Set) JWTKeys() *jwtclaims.Keys {
	if s.jwt == nil {
		return nil
	}
	return s.jwt.verifier.Keys
}

// OpenJWTKeys takes over the keys of an earlier version of the policy, which may be nil, if
// they have the same source. Otherwise it reads them, if they are in a file. The error is an *Error.
func (s *Set) OpenJWTKeys(earlier *Set) error {
	switch {
	case s.jwt == nil:
	case earlier != nil && earlier.jwt != nil && earlier.JWTKeys().Source() == s.JWTKeys().Source():
		s.jwt.verifier.Keys = earlier.JWTKeys()
		s.JWTKeys().Expire() // so that an operator can have a withdrawn key dropped at once
	default:
		if err := s.JWTKeys().Open(); err != nil {
			problem := s.jwt.keysAt
			problem.Message = err.Error()
			return &Error{[]Problem{problem}}
		}
	}
	return nil
}

// TokenSource names the attribute that holds the token, or is empty if the policy has no jwt.
func (s *Set) TokenSource() string {
	if s.jwt == nil {
		return ""
	}
	return s.jwt.from.text
}

// TokenProblem says why a token that the rules asked for has no claims, or is empty.
func (v *Attributes) TokenProblem() string {
	if !v.token.sent || v.token.result == jwtclaims.Verified {
		return ""
	}
	return "The token in " + v.set.jwt.from.text + " " + v.token.result.Problem() + ", so the request has no claims."
}

func (v *Attributes) readClaim(a *attribute) attributeValue {
	t := &v.token
	if !t.checked {
		source := v.get(v.set.jwt.from)
		switch {
		case source.all == unknownValues:
			return source
		case source.all != nil: // verifying each would let one request cost any amount of work
			return v.unreadable(v.set.jwt.from, http.StatusBadRequest, "must hold one token")
		}
		v.checkToken(source.first)
	}
	switch {
	case t.claims != nil:
		return t.claims[a.claim]
	case t.result == jwtclaims.NoKeys:
		return v.unreadable(a, http.StatusServiceUnavailable, "the token "+t.result.Problem())
	}
	return attributeValue{}
}

func (v *Attributes) checkToken(text string) {
	t, verifier := &v.token, &v.set.jwt.verifier
	if bare, ok := cutBearer(text); ok {
		text = bare
	}
	switch t.checked, t.sent = true, text != ""; {
	case !t.sent:
	case v.request.Logged != nil:
		t.claims, t.result = verifier.ReadUnsigned(text, v.request.Logged.At)
	default:
		t.claims, t.result, t.waited = verifier.Verify(text)
	}
}

func (j *jwtSettings) extract(claims string) claimValues {
	values, root := make(claimValues, len(j.claims)), gjson.Parse(claims)
	for i, a := range j.claims {
		if values[i] = a.valueOf(appendClaim(nil, root, a.name)); values[i].err != nil {
			values[i].err = &RequestError{Field: a.text, Problem: "has several values"}
		}
	}
	return values
}

// appendClaim adds the values at path. A name may itself hold dots, as a URL does.
func appendClaim(texts []string, value gjson.Result, path string) []string {
	if value.IsArray() || value.IsObject() && path != "" {
		value.ForEach(func(name, item gjson.Result) bool {
			if value.IsArray() {
				texts = appendClaim(texts, item, path)
			} else if rest, ok := strings.CutPrefix(path, name.Str); ok && (rest == "" || rest[0] == '.') {
				texts = appendClaim(texts, item, strings.TrimPrefix(rest, "."))
			}
			return true
		})
	} else if text := reqbody.JSONText(value); path == "" && text != "" {
		texts = append(texts, strings.Clone(text))
	}
	return texts
}

// quantifierOf lets an except or an override apply if any one value of a claim matches.
// That is safe because the issuer wrote every value, so a client cannot add one.
func (a *attribute) quantifierOf(q quantifier) quantifier {
	if a.source().kind == attrJWT {
		return anyValue
	}
	return q
}
