//go:build linux

package install

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// manifests decodes what the kustomization lists as strictly as an API server does.
func manifests(t *testing.T) (objects []runtime.Object) {
	var kustomization struct{ Resources []string }
	if err := yaml.Unmarshal([]byte(testenv.Read(t, "deploy/kubernetes/kustomization.yaml")), &kustomization); err != nil {
		t.Fatal(err)
	}
	scheme, kinds := runtime.NewScheme(), runtime.NewSchemeBuilder(appsv1.AddToScheme, corev1.AddToScheme, policyv1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for _, name := range kustomization.Resources {
		object, _, err := decoder.Decode([]byte(testenv.Read(t, "deploy/kubernetes/"+name)), nil, nil)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		objects = append(objects, object)
	}
	return objects
}

func only[T runtime.Object](t *testing.T, objects []runtime.Object) (one T) {
	for _, object := range objects {
		if one, ok := object.(T); ok {
			return one
		}
	}
	t.Fatalf("the kustomization lists no %T", one)
	return one
}

func tryKubernetes(t *testing.T, built image) {
	objects, redis := manifests(t), redistest.Start(t)
	spec, config := only[*appsv1.Deployment](t, objects).Spec, only[*corev1.ConfigMap](t, objects)
	service, budget := only[*corev1.Service](t, objects).Spec, only[*policyv1.PodDisruptionBudget](t, objects).Spec
	pod, container := spec.Template.Spec, spec.Template.Spec.Containers[0]
	for _, selector := range []labels.Set{spec.Selector.MatchLabels, service.Selector, budget.Selector.MatchLabels} {
		if len(selector) == 0 || !selector.AsSelector().Matches(labels.Set(spec.Template.Labels)) {
			t.Errorf("%v does not select the pods", selector)
		}
	}

	// The Secret has the name and the keys that the manual gives it.
	manual, values := testenv.Read(t, "docs/install.md"), map[string]string{"api-token": "token", "redis-url": redis.URL()}
	secretName, secret := regexp.MustCompile(`create secret generic (\S+)`).FindStringSubmatch(manual)[1], map[string]string{}
	for _, key := range regexp.MustCompile(`--from-literal=([\w-]+)=`).FindAllStringSubmatch(manual, -1) {
		secret[key[1]] = values[key[1]]
	}

	d := built.container(t, container.Args...)
	for _, mount := range container.VolumeMounts {
		var files map[string]string
		switch volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]; {
		case volume.ConfigMap != nil && volume.ConfigMap.Name == config.Name:
			files = config.Data
		case volume.Secret != nil && volume.Secret.SecretName == secretName:
			files = secret
		}
		for name, text := range files {
			write(t, filepath.Join(d.root, mount.MountPath, name), text)
		}
	}
	for _, variable := range container.Env {
		d.env[variable.Name] = variable.Value
	}
	if d.env["HEADGATE_NODES"] != strconv.Itoa(int(*spec.Replicas)) {
		t.Errorf("HEADGATE_NODES is %s for %d replicas", d.env["HEADGATE_NODES"], *spec.Replicas)
	}
	d.try(t)
	d.wantToken(t, "token")
	wantCounters(t, redis)

	addr := func(port intstr.IntOrString) string {
		at := slices.IndexFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal })
		if at < 0 || d.ports[strconv.Itoa(int(container.Ports[at].ContainerPort))] == "" {
			t.Fatalf("nothing listens on the port %s", port.StrVal)
		}
		return d.ports[strconv.Itoa(int(container.Ports[at].ContainerPort))]
	}
	for _, port := range service.Ports {
		addr(port.TargetPort)
	}
	for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe} {
		if got := status("GET", addr(probe.HTTPGet.Port), probe.HTTPGet.Path, ""); got != 200 {
			t.Errorf("the probe of %s got %d", probe.HTTPGet.Path, got)
		}
	}
}
