package redisstore_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

// tlsSettings make a server speak TLS on a second port, which it announces to a Cluster's clients.
func tlsSettings(t *testing.T, cert, key string, more ...string) (port string, settings []string) {
	_, port, _ = net.SplitHostPort(testenv.FreeAddrPair(t, 10000))
	return port, append([]string{"tls-port " + port, "tls-cert-file " + cert, "tls-key-file " + key, "tls-ca-cert-file " + cert, "tls-auth-clients no"}, more...)
}

func wantShared(t *testing.T, url string) {
	t.Helper()
	expect(t, url, verdicts(t, newNode(t, url), storetest.Limit("token_bucket", newPrefix(), 1, forever), "k", 2), "+-")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := redistest.SelfSigned(t, "redis.internal")
	stranger, strangersKey := redistest.SelfSigned(t, "127.0.0.1")
	port, settings := tlsSettings(t, cert, key)
	server, url := redistest.Start(t, settings...), "rediss://127.0.0.1:"+port+"/2?"
	for _, parameters := range []string{
		"ca_file=" + cert + "&server_name=redis.internal",
		"ca_file=" + cert + "&skip_verify_name=true",
		"skip_verify=true",
		"skip_verify=true&ca_file=" + stranger,
		"skip_verify=true&cert_file=" + stranger + "&key_file=" + strangersKey,
	} {
		wantShared(t, url+parameters)
	}
	wantRemedy(t, url, "ca_file")
	wantRemedy(t, url+"ca_file="+cert, "server_name")
	wantRemedy(t, url+"ca_file="+cert+"&server_name=other.internal", "server_name")
	wantRemedy(t, url+"ca_file="+stranger+"&skip_verify_name=true", "not trusted")
	wantRemedy(t, "redis://127.0.0.1:"+port, "rediss://")
	wantRemedy(t, "rediss://"+server.Addr, "does not speak TLS")
}

func TestTLSWithAClientCertificateThatIsRenewed(t *testing.T) {
	t.Parallel()
	cert, key := redistest.SelfSigned(t, "127.0.0.1")
	port, settings := tlsSettings(t, cert, key, "tls-auth-clients yes")
	redistest.Start(t, settings...)
	url := "rediss://127.0.0.1:" + port + "?ca_file=" + cert
	wantShared(t, url+"&cert_file="+cert+"&key_file="+key)
	wantRemedy(t, url, "cert_file")

	staleCert, staleKey := redistest.SelfSigned(t, "127.0.0.1")
	node := newNode(t, "rediss://127.0.0.1:"+port+"?ca_file="+staleCert+"&cert_file="+staleCert+"&key_file="+staleKey)
	expect(t, "with stale files", verdicts(t, node, roomy, "k", 1), "R")
	for from, to := range map[string]string{cert: staleCert, key: staleKey} {
		content, err := os.ReadFile(from)
		must(t, err)
		must(t, os.WriteFile(to, content, 0o600))
	}
	awaitShared(t, node)
}

// A managed Cluster has one name in its certificate, and announces its nodes by address.
func TestAClustersNodesAreCheckedUnderTheURLsName(t *testing.T) {
	t.Parallel()
	cert, key := redistest.SelfSigned(t, "localhost")
	port, settings := tlsSettings(t, cert, key, "tls-cluster yes", "cluster-announce-ip 127.0.0.1")
	redistest.StartClusterOfOne(t, settings...)
	wantShared(t, "rediss+cluster://localhost:"+port+"?ca_file="+cert)
	wantRemedy(t, "rediss+cluster://127.0.0.1:"+port+"?ca_file="+cert, "server_name")
}

// twemproxy has no TLS of its own, so something ends it in front.
func TestAProxyBehindTLS(t *testing.T) {
	t.Parallel()
	cert, key := redistest.SelfSigned(t, "127.0.0.1")
	pair, err := tls.LoadX509KeyPair(cert, key)
	must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	proxy := redistest.StartProxy(t, 2, redistest.HashTag)
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			if inner, err := net.Dial("tcp", proxy.Addr); err == nil {
				go func() { _, _ = io.Copy(inner, outer); inner.Close() }()
				go func() { _, _ = io.Copy(outer, inner); outer.Close() }()
			}
		}
	}()
	url := "rediss+proxy://" + listener.Addr().String()
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	wantExact(t, newNode(t, url+"?ca_file="+cert), nodeOn(t, open(t, url, redisstore.Options{TLS: &tls.Config{RootCAs: roots}})))
}
