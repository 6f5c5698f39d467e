//go:build linux

package helm

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/headgate/headgate/internal/testenv"
)

func build(t *testing.T) (program string) {
	program = filepath.Join(t.TempDir(), "headgate")
	cmd := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./cmd/headgate")
	cmd.Dir = testenv.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// A pod is the program with a Deployment's arguments and volumes, and its ports on loopback.
type pod struct {
	*namespace
	*exec.Cmd
	template corev1.PodTemplateSpec
	root     string            // stands for /
	ports    map[string]string // the address that stands for each
}

var listenerFlag = regexp.MustCompile(`^(--(?:listen|api|admin|metrics|grpc)=)[\d.]*:(\d+)$`)

// run starts a pod of the Deployment headgate, and waits for its probes to pass.
func (n *namespace) run(program string) *pod {
	n.t.Helper()
	p := &pod{namespace: n, template: get[appsv1.Deployment](n, "apps/v1", "deployments/headgate").Spec.Template, root: n.t.TempDir(), ports: map[string]string{}}
	admitted := corev1.Pod{ObjectMeta: p.template.ObjectMeta, Spec: p.template.Spec}
	admitted.Name = "pod"
	n.create(n.t, n.path("v1", "pods?dryRun=All"), admitted)

	p.syncVolumes()
	container := p.template.Spec.Containers[0]
	args := slices.Clone(container.Args)
	for i, arg := range args {
		if match := listenerFlag.FindStringSubmatch(arg); match != nil {
			p.ports[match[2]] = testenv.FreeAddr(n.t)
			args[i] = match[1] + p.ports[match[2]]
		} else {
			args[i] = strings.Replace(arg, "=/", "="+p.root+"/", 1)
		}
	}
	p.Cmd = start(n.t, program, append(args, "--store-timeout=20s")...) // a busy machine must not pass for an outage
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		testenv.Await(n.t, "the probe of "+probe.HTTPGet.Path, func() bool { return p.probe(probe) == http.StatusOK })
	}
	return p
}

// syncVolumes writes what the ConfigMaps and Secrets now hold.
func (p *pod) syncVolumes() {
	for _, mount := range p.template.Spec.Containers[0].VolumeMounts {
		volumes := p.template.Spec.Volumes
		volume, files := volumes[slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })], map[string]string{}
		if volume.ConfigMap != nil {
			files = get[corev1.ConfigMap](p.namespace, "v1", "configmaps/"+volume.ConfigMap.Name).Data
		} else {
			data := get[corev1.Secret](p.namespace, "v1", "secrets/"+volume.Secret.SecretName).Data
			for _, item := range volume.Secret.Items {
				files[item.Path] = string(data[item.Key])
			}
			for name, value := range data {
				if volume.Secret.Items == nil {
					files[name] = string(value)
				}
			}
		}
		for name, text := range files {
			write(p.t, filepath.Join(p.root, mount.MountPath, name), text)
		}
	}
}

func (p *pod) addr(portName string) string {
	p.t.Helper()
	for _, port := range p.template.Spec.Containers[0].Ports {
		if addr := p.ports[strconv.Itoa(int(port.ContainerPort))]; port.Name == portName && addr != "" {
			return addr
		}
	}
	p.t.Fatalf("nothing listens on the port %s", portName)
	return ""
}

func (p *pod) probe(probe *corev1.Probe) int {
	status, _ := send(http.DefaultClient, "GET", "http://"+p.addr(probe.HTTPGet.Port.StrVal)+probe.HTTPGet.Path, "", nil)
	return status
}

func (p *pod) wantSelectedBy(selector labels.Set) {
	p.t.Helper()
	if len(selector) == 0 || !selector.AsSelector().Matches(labels.Set(p.template.Labels)) {
		p.t.Errorf("%v does not select the pods", selector)
	}
}

// behind gives the address at which a port of a Service reaches the pod.
func (p *pod) behind(service string, number int32) string {
	p.t.Helper()
	spec := get[corev1.Service](p.namespace, "v1", "services/"+service).Spec
	p.wantSelectedBy(spec.Selector)
	at := slices.IndexFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.Port == number })
	if at < 0 {
		p.t.Fatalf("%s has no port %d", service, number)
	}
	return p.addr(spec.Ports[at].TargetPort.StrVal)
}

// want sends a request for each status.
func (p *pod) want(url, token, body string, statuses ...int) {
	p.t.Helper()
	for i, want := range statuses {
		if got, answer := send(http.DefaultClient, "POST", "http://"+url, token, []byte(body)); got != want {
			p.t.Fatalf("request %d to %s: got %d %s, want %d", i+1, url, got, answer, want)
		}
	}
}

func (p *pod) metrics() string {
	_, page := send(http.DefaultClient, "GET", "http://"+p.behind("headgate", 9090)+"/metrics", "", nil)
	return string(page)
}
