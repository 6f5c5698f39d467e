package server

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/tlsfiles"
)

// writeCertificate writes a self-signed certificate for 127.0.0.1, and its key, to one file.
func writeCertificate(t *testing.T, file string, serial int64) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(serial),
		NotAfter:     time.Now().Add(time.Hour),
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate, err := x509.CreateCertificate(nil, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	must(t, os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
}

func TestTLSWithClientCertificates(t *testing.T) {
	serverFile, clientFile := filepath.Join(t.TempDir(), "server.pem"), filepath.Join(t.TempDir(), "client.pem")
	writeCertificate(t, serverFile, 1)
	writeCertificate(t, clientFile, 2)
	config, err := LoadTLS(serverFile, serverFile, clientFile, new(logBook).logger())
	must(t, err)
	run := runGroup(t, &Group{ClientTimeout: patience}, config, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(r.Proto))
	}))
	roots, err := tlsfiles.ReadAuthorities(serverFile)
	must(t, err)
	get := func(certificates ...tls.Certificate) (string, error) {
		transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: certificates}}
		defer transport.CloseIdleConnections()
		response, err := (&http.Client{Transport: transport}).Get("https://" + run.addr)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		return readAnswer(t, response).body, nil
	}

	if _, err := get(); err == nil {
		t.Error("a client with no certificate was served")
	}
	certificate, err := tls.LoadX509KeyPair(clientFile, clientFile)
	must(t, err)
	if protocol, err := get(certificate); err != nil || protocol != "HTTP/2.0" {
		t.Errorf("got %q, %v", protocol, err)
	}

	writeCertificate(t, clientFile, 3)
	eventually(t, "the old authority is no longer trusted", func() bool {
		time.Sleep(100 * time.Millisecond)
		_, err := get(certificate)
		return err != nil
	})
	renewed, err := tls.LoadX509KeyPair(clientFile, clientFile)
	must(t, err)
	_, err = get(renewed)
	must(t, err)
}

func TestARenewedCertificateIsPickedUp(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "server.pem")
		writeCertificate(t, file, 1)
		var log logBook
		config, err := LoadTLS(file, file, "", log.logger())
		must(t, err)
		serialLater := func() int64 {
			time.Sleep(tlsfiles.TTL)
			certificate, err := config.GetCertificate(nil)
			must(t, err)
			return certificate.Leaf.SerialNumber.Int64()
		}

		must(t, os.WriteFile(file, []byte("half written"), 0o600))
		if got := serialLater(); got != 1 || !strings.Contains(log.String(), "last good certificate") {
			t.Errorf("with a broken file: serial %d, log %q", got, log.String())
		}
		writeCertificate(t, file, 2)
		if got := serialLater(); got != 2 {
			t.Errorf("after renewal: serial %d", got)
		}
	})
}
