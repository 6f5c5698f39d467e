package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"
)

const gatewayNamespace = "envoy-gateway-system"

// A gatewayCA issues certificates of the kind that Envoy Gateway's certgen does: RSA
// keys in PKCS #1, no extended key usage, and one wildcard name for Envoy and for the
// rate limit service.
type gatewayCA struct {
	t    *testing.T
	cert *x509.Certificate
	key  *rsa.PrivateKey
	pool *x509.CertPool
}

func newGatewayCA(t *testing.T) *gatewayCA {
	ca := &gatewayCA{t: t, pool: x509.NewCertPool()}
	root := ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "envoy-gateway", SerialNumber: rand.Text()}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	})
	ca.cert, ca.key = root.Leaf, root.PrivateKey.(*rsa.PrivateKey)
	ca.pool.AddCert(ca.cert)
	return ca
}

func (ca *gatewayCA) must(err error) {
	ca.t.Helper()
	if err != nil {
		ca.t.Fatal(err)
	}
}

func (ca *gatewayCA) sign(template *x509.Certificate) tls.Certificate {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	ca.must(err)
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(5, 0, 0)
	parent, signer := ca.cert, ca.key
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer)
	ca.must(err)
	leaf, err := x509.ParseCertificate(der)
	ca.must(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func (ca *gatewayCA) issue(commonName string, names ...string) tls.Certificate {
	return ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, DNSNames: names,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageDataEncipherment | x509.KeyUsageKeyEncipherment | x509.KeyUsageContentCommitment,
	})
}

func (ca *gatewayCA) issueForPod() tls.Certificate { return ca.issue("*", "*."+gatewayNamespace) }

// controllerTLS is that of Envoy Gateway's xDS server.
func (ca *gatewayCA) controllerTLS() *tls.Config {
	service := "envoy-gateway." + gatewayNamespace
	return &tls.Config{
		Certificates: []tls.Certificate{ca.issue("envoy-gateway", "envoy-gateway", service, service+".svc", service+".svc.cluster.local")},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: ca.pool, MinVersion: tls.VersionTLS13,
	}
}

// envoyTLS is what Envoy calls the rate limit service with.
func (ca *gatewayCA) envoyTLS(certificates ...tls.Certificate) *tls.Config {
	return &tls.Config{Certificates: certificates, RootCAs: ca.pool, ServerName: "envoy-ratelimit." + gatewayNamespace}
}

// mountSecret writes the files of the Secret envoy-rate-limit.
func (ca *gatewayCA) mountSecret(dir string) {
	pod := ca.issueForPod()
	for name, block := range map[string]pem.Block{
		"ca.crt":  {Type: "CERTIFICATE", Bytes: ca.cert.Raw},
		"tls.crt": {Type: "CERTIFICATE", Bytes: pod.Leaf.Raw},
		"tls.key": {Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(pod.PrivateKey.(*rsa.PrivateKey))},
	} {
		ca.must(os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&block), 0o600))
	}
}
