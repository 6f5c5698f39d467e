//go:build linux

// Package helm installs the chart in a real kube-apiserver, and does a kubelet's work
// by hand: it runs the real program on what the server then holds.
package helm

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/tlsfiles"
)

var chart = filepath.Join(testenv.Root(), "deploy", "helm", "headgate")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// start runs a program until the test ends. Its output is shown if the test fails.
func start(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, log, log
	testenv.EndWithParent(cmd)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the last output of %s:\n%s", filepath.Base(program), text[max(0, len(text)-3000):])
		}
	})
	return cmd
}

// send returns the status 0 if there was no answer.
func send(client *http.Client, method, url, token string, body []byte) (status int, answer []byte) {
	request, _ := http.NewRequest(method, url, bytes.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer response.Body.Close()
	answer, _ = io.ReadAll(response.Body)
	return response.StatusCode, answer
}

// A cluster is an API server and its etcd. It has no controller and no node.
type cluster struct {
	url, token, kubeconfig string
	client                 *http.Client
}

func startCluster(t *testing.T) *cluster {
	dir, addr, etcd, peer := t.TempDir(), testenv.FreeAddr(t), "http://"+testenv.FreeAddr(t), "http://"+testenv.FreeAddr(t)
	start(t, testenv.Program(t, "etcd"), "--data-dir", dir+"/etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	testenv.Await(t, "etcd", func() bool {
		status, _ := send(http.DefaultClient, "GET", etcd+"/health", "", nil)
		return status == http.StatusOK
	})

	cert, key := redistest.SelfSigned(t, "127.0.0.1")
	pool, err := tlsfiles.ReadAuthorities(cert)
	must(t, err)
	c := &cluster{url: "https://" + addr, token: rand.Text(), client: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool}}}}
	_, port, _ := net.SplitHostPort(addr)
	start(t, testenv.Program(t, "kube-apiserver"), "--etcd-servers", etcd, "--bind-address=127.0.0.1", "--secure-port", port,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--tls-cert-file", cert, "--tls-private-key-file", key, "--token-auth-file", write(t, dir+"/tokens", c.token+",admin,1,system:masters\n"),
		"--service-account-issuer", c.url, "--service-account-key-file", cert, "--service-account-signing-key-file", key,
		"--watch-cache=false",                        // it needs a later etcd than conda-forge has
		"--disable-admission-plugins=ServiceAccount") // no controller makes the default accounts
	c.kubeconfig = write(t, dir+"/kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
		clusters: [{name: c, cluster: {server: %q, certificate-authority: %q}}],
		users: [{name: c, user: {token: %q}}], contexts: [{name: c, context: {cluster: c, user: c}}]}`, c.url, cert, c.token))
	ready := func() bool { return c.has("/readyz") }
	if !testenv.Poll(ready) { // on a busy machine, it can take more than one wait
		testenv.Await(t, "kube-apiserver", ready)
	}

	// These stand for the real definitions, and check no field.
	for _, kind := range [][3]string{
		{"monitoring.coreos.com", "v1", "ServiceMonitor"}, {"monitoring.coreos.com", "v1", "PrometheusRule"}, {"networking.istio.io", "v1alpha3", "EnvoyFilter"},
	} {
		plural := strings.ToLower(kind[2]) + "s"
		c.create(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json.RawMessage(fmt.Sprintf(`{"metadata": {"name": "%[4]s.%[1]s"},
			"spec": {"group": %[1]q, "scope": "Namespaced", "names": {"kind": %[3]q, "plural": %[4]q}, "versions": [{"name": %[2]q, "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, kind[0], kind[1], kind[2], plural)))
		testenv.Await(t, plural, func() bool { return c.has("/apis/" + kind[0] + "/" + kind[1] + "/" + plural) })
	}
	return c
}

func (c *cluster) has(path string) bool {
	status, _ := send(c.client, "GET", c.url+path, c.token, nil)
	return status == http.StatusOK
}

func (c *cluster) create(t *testing.T, path string, object any) {
	t.Helper()
	body, err := json.Marshal(object)
	must(t, err)
	if status, answer := send(c.client, "POST", c.url+path, c.token, body); status != http.StatusCreated {
		t.Fatalf("POST %s: %d %s", path, status, answer)
	}
}

// A namespace enforces the restricted Pod Security Standard.
type namespace struct {
	*cluster
	t    *testing.T
	name string
}

func (c *cluster) namespace(t *testing.T, name string) *namespace {
	c.create(t, "/api/v1/namespaces", json.RawMessage(`{"metadata": {"name": "`+name+`", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`))
	return &namespace{c, t, name}
}

// path takes an API version such as "v1" or "apps/v1".
func (n *namespace) path(version, resource string) string {
	if version == "v1" {
		return "/api/v1/namespaces/" + n.name + "/" + resource
	}
	return "/apis/" + version + "/namespaces/" + n.name + "/" + resource
}

func get[T any](n *namespace, version, resource string) (object T) {
	n.t.Helper()
	status, answer := send(n.client, "GET", n.url+n.path(version, resource), n.token, nil)
	if status != http.StatusOK {
		n.t.Fatalf("GET %s: %d %s", resource, status, answer)
	}
	must(n.t, json.Unmarshal(answer, &object))
	return object
}

func (n *namespace) secret(name string, data map[string]string) {
	n.create(n.t, n.path("v1", "secrets"), map[string]any{"metadata": map[string]string{"name": name}, "stringData": data})
}

// helm runs in the top folder of the repository, and must succeed.
func (n *namespace) helm(args ...string) string {
	n.t.Helper()
	out, err := runHelm(n.t, n.kubeconfig, append(args, "--namespace", n.name)...)
	if err != nil || strings.Contains(out, "unknown field") {
		n.t.Fatalf("helm %q: %v\n%s", args, err, out)
	}
	return out
}

// runHelm knows no cluster but that of kubeconfig, and none of the user's settings.
func runHelm(t *testing.T, kubeconfig string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "helm"), args...)
	cmd.Dir, cmd.Env = testenv.Root(), []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}
	out, err := cmd.CombinedOutput()
	return string(out), err
}
