package redisstore_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func TestBadURLsGetAnErrorWithoutThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"127.0.0.1:6379":                                     "must be like",
		"http://:hunter2@127.0.0.1":                          "must be like",
		"redis://:hunter2%zz@127.0.0.1":                      "percent-encoded",
		"redis://u:hunter2/x@127.0.0.1":                      "percent-encoded",
		"redis://u:1/hunter2@127.0.0.1":                      "percent-encoded",
		"redis://u:1?hunter2@127.0.0.1":                      "percent-encoded",
		"redis://u:hunter2#x@127.0.0.1":                      "percent-encoded",
		"redis://:hunter2@127.0.0.1:1,127.0.0.1:2":           "redis+cluster",
		"redis://:hunter2@127.0.0.1/first":                   "database",
		"redis://:hunter2@127.0.0.1?colour=red":              "colour",
		"redis://:hunter2@127.0.0.1?ca_file=ca.pem":          "rediss",
		"rediss://:hunter2@127.0.0.1?ca_file=absent.pem":     "absent.pem",
		"redis+sentinel://:hunter2@127.0.0.1:1,127.0.0.1:2":  "names its primary",
		"redis+cluster://:hunter2@127.0.0.1:1,127.0.0.1:2/3": "database 0",
	} {
		if _, err := redisstore.Open(url, redisstore.Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v; want an error with %q", url, err, want)
		}
	}
	if _, err := redisstore.Open("redis://127.0.0.1:1", redisstore.Options{Prefix: "a{b}"}); err == nil {
		t.Error("a prefix with braces was accepted")
	}
}

// loopbackCertificate writes a self-signed certificate, for servers and clients, and its key.
func loopbackCertificate(t *testing.T) (certFile, keyFile string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "loopback"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	must(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return certFile, keyFile
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := loopbackCertificate(t)
	addr := testenv.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	redistest.Start(t, "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert, "tls-auth-clients no").Do("ping") // answered once both ports listen
	limit := storetest.Limit("token_bucket", "a", 1, forever)
	expect(t, "with the CA", verdicts(t, newNode(t, "rediss://"+addr+"/2?ca_file="+cert), limit, "k", 2), "+-")
	expect(t, "without it", verdicts(t, newNode(t, "rediss://"+addr), limit, "other", 1), "R")
}

func TestTLSWithAClientCertificate(t *testing.T) {
	t.Parallel()
	cert, key := loopbackCertificate(t)
	addr := testenv.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	redistest.Start(t, "tls-port "+port, "tls-cert-file "+cert, "tls-key-file "+key, "tls-ca-cert-file "+cert, "tls-auth-clients yes").Do("ping")
	limit, url := storetest.Limit("token_bucket", "a", 1, forever), "rediss://"+addr+"?ca_file="+cert
	expect(t, "with it", verdicts(t, newNode(t, url+"&cert_file="+cert+"&key_file="+key), limit, "k", 2), "+-")
	expect(t, "without it", verdicts(t, newNode(t, url), limit, "other", 1), "R")
}

// documentedACL is the rule that the manual gives, as a line of redis.conf.
func documentedACL(t *testing.T) string {
	manual, err := os.ReadFile("../docs/redis.md")
	must(t, err)
	rule := regexp.MustCompile("(?s)ACL SETUSER (.*?)```").FindSubmatch(manual)
	if rule == nil {
		t.Fatal("docs/redis.md has no ACL rule")
	}
	return "user " + strings.Join(strings.Fields(string(rule[1])), " ")
}

func TestTheDocumentedACLUserIsEnough(t *testing.T) {
	t.Parallel()
	server, cluster := redistest.Start(t, documentedACL(t)), redistest.StartCluster(t, documentedACL(t))
	for _, url := range []string{server.URL(), cluster.URL()} {
		limiter, clock := storetest.NewLimiter(t, open(t, strings.Replace(url, "://", "://headgate:PASSWORD@", 1), redisstore.Options{}))
		for _, algorithm := range limits.Algorithms {
			limit := storetest.Limit(algorithm, "a", 100, time.Minute)
			for range 20 {
				clock.Advance(5 * time.Second)
				r, d, _ := limiter.Reserve(t.Context(), limit.For("k"), headgate.Concurrency("slots", 1).For("k"))
				must(t, d.Err)
				must(t, r.Settle(t.Context()))
			}
			must(t, limiter.Reset(t.Context(), limit, "k"))
		}
	}
	for _, s := range append(cluster.Nodes(), server) {
		if denied := s.Do("acl", "log").([]any); len(denied) > 0 {
			t.Errorf("denied: %v", denied)
		}
	}
	wrong := newNode(t, "redis://headgate:hunter2@"+server.Addr).Allow(t.Context(), roomy, "k")
	expect(t, "a wrong password", wrong.Degraded() && !strings.Contains(wrong.Err.Error(), "hunter2"), true)
}

func TestAClusterBehindAPlainURLSaysSo(t *testing.T) {
	t.Parallel()
	node := newNode(t, redistest.StartCluster(t).Primaries[0].URL())
	if d, _ := node.AllowAll(t.Context(), roomy.For("a"), roomy.For("b")); d.Err == nil || !strings.Contains(d.Err.Error(), "redis+cluster://") {
		t.Errorf("%+v", d)
	}
}
