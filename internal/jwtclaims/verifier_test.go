package jwtclaims

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	sub    = `"sub": "ann"`
	secret = "a secret of more than thirty-two bytes"
)

// A rig is a verifier whose issuer is called without a socket, so that it runs on virtual time.
type rig struct {
	*testing.T
	jwttest.Issuer
	verifier  *Verifier[string]
	stalled   atomic.Bool
	extracted atomic.Int64
	log       strings.Builder
}

func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.stalled.Load() {
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	time.Sleep(50 * time.Millisecond)
	w := httptest.NewRecorder()
	r.ServeHTTP(w, request)
	return w.Result(), nil
}

var fromURL = Source{URL: "https://login.example/jwks.json"}

func run(t *testing.T, source Source, keys []jwttest.Key, test func(*rig)) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		r := &rig{T: t}
		r.Publish(keys...)
		client.Transport = r
		r.verifier = &Verifier[string]{
			Keys: NewKeys(source), Issuers: []string{"https://login.example"}, Audiences: []string{"api", "web"},
			Extract: func(claims string) string { r.extracted.Add(1); return claims },
		}
		if err := r.verifier.Keys.Open(); err != nil {
			t.Fatal(err)
		}
		r.verifier.Keys.Start(slog.New(slog.NewTextHandler(&r.log, nil)))
		test(r)
		time.Sleep(time.Minute) // for a load that is under way
	})
}

func (r *rig) want(token string, want Result) {
	r.Helper()
	if claims, got, _ := r.verifier.Verify(token); got != want || (claims != "") != (want == Verified) {
		r.Errorf("%.60s… is %v with claims %q, want %v", token, got, claims, want)
	}
}

func TestOnlyAGoodTokenHasClaims(t *testing.T) {
	rs, es, ed := jwttest.NewKey("rs", "RS256"), jwttest.NewKey("es", "ES256"), jwttest.NewKey("ed", "EdDSA")
	published, forEncryption, forPS := jwttest.Secret(secret), jwttest.NewKey("enc", "ES256"), rs
	forEncryption.JWK["use"], es.JWK["x5t"] = "enc", "not a thumbprint"
	forPS.ID, forPS.JWK = "ps", map[string]string{"kid": "ps", "alg": "PS256", "kty": "RSA", "n": rs.JWK["n"], "e": "AQAB"}
	unknown := jwttest.Key{JWK: map[string]string{"kty": "OKP", "crv": "X448", "x": "AA"}}
	as := func(key jwttest.Key, id, algorithm string) jwttest.Key {
		key.ID, key.Algorithm = id, algorithm
		return key
	}
	run(t, fromURL, []jwttest.Key{unknown, rs, es, ed, published, forEncryption, forPS}, func(r *rig) {
		now := time.Now().Unix()
		with := func(format string, args ...any) string {
			return es.Sign(fmt.Sprintf(`{"iss": "https://login.example", `+format+"}", args...))
		}
		good, other := strings.Split(rs.Token(sub), "."), strings.Split(rs.Token(`"sub": "bob"`), ".")
		none := strings.Split(as(rs, "rs", "none").Token(sub), ".")
		for _, c := range []struct {
			token string
			want  Result
		}{
			{rs.Token(sub), Verified},
			{es.Token(`"sub": 42`), Verified},
			{ed.Token(sub), Verified},
			{as(ed, "", "EdDSA").Token(sub), Verified},
			{with(`"aud": ["x", "web"], "exp": %d.5, "nbf": %d, "iat": %[1]d`, now+600, now+30), Verified},

			{"", Malformed},
			{"an-api-key", Malformed},
			{es.Sign(`[]`), Malformed},
			{es.Token(`"exp": 1`), Malformed},
			{with(`"aud": "api", "exp": "%d"`, now+600), Malformed},
			{es.Token(`"pad": "` + strings.Repeat("x", longestToken) + `"`), Malformed},
			{none[0] + "." + none[1] + ".", WrongAlgorithm},
			{good[0] + "." + other[1] + "." + good[2], BadSignature},
			{good[0] + "." + good[1] + ".", BadSignature},
			{jwttest.NewKey("es", "ES256").Token(sub), BadSignature},
			{as(jwttest.Secret(jwttest.KeySet(rs)), "rs", "HS256").Token(sub), BadSignature},
			{published.Token(sub), BadSignature},
			{forPS.Token(sub), BadSignature},
			{forEncryption.Token(sub), UnknownKey},
			{with(`"aud": "api"`), NoExpiry},
			{with(`"aud": "api", "EXP": %d`, now+600), NoExpiry},
			{with(`"aud": "api", "exp": %d`, now), Expired},
			{with(`"aud": "api", "exp": %d, "nbf": %d`, now+600, now+120), NotYetValid},
			{with(`"aud": "API", "exp": %d`, now+600), WrongAudience},
			{with(`"exp": %d`, now+600), WrongAudience},
			{es.Sign(fmt.Sprintf(`{"iss": "https://login.example/", "aud": "api", "exp": %d}`, now+600)), WrongIssuer},
		} {
			r.want(c.token, c.want)
		}
	})
}

func TestATokenIsVerifiedOnceAndNotKeptPastItsExpiry(t *testing.T) {
	key := jwttest.NewKey("k", "EdDSA")
	run(t, fromURL, []jwttest.Key{key}, func(r *rig) {
		token := key.Token(sub)
		for range 60 {
			r.want(token, Verified)
			time.Sleep(time.Minute)
		}
		r.want(token, Expired)
		if r.extracted.Load() != 1 || r.Calls() < 11 || r.Calls() > 13 {
			t.Errorf("verified %d times, with %d calls to the issuer", r.extracted.Load(), r.Calls())
		}
	})
}

func TestKeysRotate(t *testing.T) {
	first, second, third := jwttest.NewKey("1", "EdDSA"), jwttest.NewKey("2", "EdDSA"), jwttest.NewKey("2", "EdDSA")
	run(t, fromURL, []jwttest.Key{first}, func(r *rig) {
		old, fresh := first.Token(sub), second.Token(sub)
		r.want(old, Verified)

		r.Publish(first, second)
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() { r.want(fresh, Verified) })
		}
		if requests.Wait(); r.Calls() != 2 {
			t.Errorf("%d calls to the issuer", r.Calls())
		}
		r.want(old, Verified)

		r.Publish(second)
		time.Sleep(urlPeriod)
		r.want(fresh, Verified)
		time.Sleep(time.Second)
		r.want(old, UnknownKey)

		r.Publish(third)
		r.want(third.Token(sub), Verified)
		r.want(fresh, BadSignature)

		r.Publish(first)
		time.Sleep(3 * urlPeriod)
		r.want(third.Token(sub), UnknownKey) // though it is the first request since
	})
}

func TestInventedKeyIDsCannotFloodTheIssuer(t *testing.T) {
	key, forger, next := jwttest.NewKey("k", "EdDSA"), jwttest.NewKey("", "EdDSA"), jwttest.NewKey("next", "EdDSA")
	run(t, fromURL, []jwttest.Key{key}, func(r *rig) {
		for i, end := 0, time.Now().Add(time.Minute); time.Now().Before(end); i++ {
			forger.ID = fmt.Sprint(i)
			r.want(forger.Token(sub), UnknownKey)
			time.Sleep(100 * time.Millisecond)
		}
		if most := 1 + earlyBurst + 6; r.Calls() > most {
			t.Errorf("%d calls in a minute", r.Calls())
		}
		r.Publish(next)
		time.Sleep(retryPeriod)
		r.want(next.Token(sub), Verified)
	})
}

func TestAnOutageKeepsTheLastKeys(t *testing.T) {
	key := jwttest.NewKey("k", "EdDSA")
	run(t, fromURL, nil, func(r *rig) {
		r.want(key.Token(sub), NoKeys)
		r.want("an-api-key", Malformed)
		r.Publish(key)
		r.want(key.Token(sub), Verified)

		r.Publish()
		for i := range 120 {
			r.stalled.Store(i >= 60)
			time.Sleep(5 * time.Second)
			before := time.Now()
			if r.want(key.Token(sub), Verified); time.Since(before) > 0 {
				t.Fatalf("a good token waited %v", time.Since(before))
			}
		}
		before := time.Now()
		if r.want(jwttest.NewKey("new", "EdDSA").Token(sub), UnknownKey); time.Since(before) > longestWait {
			t.Errorf("an unknown key waited %v", time.Since(before))
		}
		stats := r.verifier.Keys.Stats()
		if !stats.Failing || stats.Keys != 1 || stats.Rejected[NoKeys] != 1 || stats.Failures != stats.Loads-1 {
			t.Errorf("%+v", stats)
		}
		if log := r.log.String(); strings.Count(log, "answered 503") > 2 || !strings.Contains(log, "did not load") {
			t.Errorf("the log is %s", log)
		}
	})
}

func TestAURLsQueryIsNotLogged(t *testing.T) {
	run(t, Source{URL: fromURL.URL + "?key=hunter2"}, nil, func(r *rig) {
		token := jwttest.NewKey("k", "EdDSA").Token(sub)
		r.want(token, NoKeys)
		r.stalled.Store(true)
		r.want(token, NoKeys)
		time.Sleep(time.Minute)
		synctest.Wait()
		if log := r.log.String(); strings.Count(log, fromURL.URL+": ") != 2 || strings.Contains(log, "hunter2") {
			t.Errorf("the log is %s", log)
		}
	})
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestASecretFileIsFollowed(t *testing.T) {
	path, old, fresh := filepath.Join(t.TempDir(), "secret"), jwttest.Secret(secret), jwttest.Secret("new "+secret)
	write(t, path, "\ufeff"+secret+"\r\n")
	run(t, Source{SecretFile: path}, nil, func(r *rig) {
		r.want(old.Token(sub), Verified)
		write(t, path, secret+"\n\nnew "+secret)
		r.want(fresh.Token(sub), Verified)
		r.want(old.Token(sub), Verified)
		for _, c := range []struct {
			text string
			want Result
		}{{"", Verified}, {"new " + secret, BadSignature}} {
			write(t, path, c.text)
			time.Sleep(3 * filePeriod)
			r.want(old.Token(sub), c.want)
		}
		if strings.Contains(r.log.String(), secret) {
			t.Error("the log has the secret")
		}
	})
}

func TestABadFileIsExplainedWithoutBeingQuoted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys")
	secrets, set := Source{SecretFile: path}, Source{File: path}
	for _, c := range []struct {
		source     Source
		text, want string
	}{
		{set, "\ufeff" + jwttest.KeySet(jwttest.Secret(secret)) + "\r\n", "<nil>"},
		{set, jwttest.KeySet(jwttest.Secret("short")), "has no key for signatures"},
		{set, `{"keys": [{"kty": "RSA", "n": "` + strings.Repeat("x", 172) + `", "e": "AQAB"}]}`, "has no key for signatures"},
		{set, `{"issuer": "x", "jwks_uri": "y"}`, "discovery document"},
		{set, secret, "is not a JSON Web Key Set"},
		{set, "\xff\xfe{\x00", "UTF-16"},
		{secrets, "-----BEGIN PUBLIC KEY-----\n" + secret, "holds PEM"},
		{secrets, jwttest.KeySet(jwttest.Secret(secret)), "holds JSON"},
		{secrets, "# The secret of the login service, since May\n" + secret, "secret 1 looks like a comment"},
		{secrets, secret + "\nshort", "secret 2 is shorter"},
		{secrets, "\n", "must hold 1 to 8 secrets"},
		{secrets, strings.Repeat("x", mostSourceBytes+1), "longer than 1 MiB"},
	} {
		write(t, path, c.text)
		if got := fmt.Sprint(NewKeys(c.source).Open()); !strings.Contains(got, c.want) || strings.Contains(got, secret) {
			t.Errorf("%.50q: %s", c.text, got)
		}
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	var c cache[int]
	padding := strings.Repeat("x", 8000)
	for i := range 2 * cacheBytes / sizeOf(padding) {
		c.put(fmt.Sprint(padding, i), entry[int]{expiry: 1}, 0)
	}
	held := 0
	for i := range c.shards {
		for token := range c.shards[i].entries {
			held += sizeOf(token)
		}
	}
	if held > cacheBytes || held < cacheBytes*9/10 {
		t.Errorf("it holds %d bytes", held)
	}
}

func FuzzOnlySignedClaimsVerify(f *testing.F) {
	const claims = `{"exp": 4000000000}`
	key := jwttest.Secret(secret)
	f.Add(key.Sign(claims), jwttest.KeySet(key, jwttest.NewKey("k", "ES256")))
	keys, _ := parseSecrets([]byte(secret))
	f.Fuzz(func(t *testing.T, token, keySetText string) {
		signed, _, result := new(Verifier[string]).read(token, time.Now())
		if result != Verified {
			return
		}
		if got := string(signed.UnsafePayloadWithoutVerification()); (&keySet{keys: keys}).check(signed) == Verified && got != claims {
			t.Errorf("%s verifies", got)
		}
		if parsed, err := parseKeySet([]byte(keySetText), false); err == nil && (&keySet{keys: parsed}).check(signed) == Verified {
			t.Errorf("a public key verifies %s", token)
		}
	})
}
