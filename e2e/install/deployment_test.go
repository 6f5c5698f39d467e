//go:build linux

package install

import (
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// A deployment is what a service manager or a container engine would run.
type deployment struct {
	root    string // stands for /
	command []string
	env     map[string]string
	// ports gives the loopback address that stands for each port.
	ports map[string]string
}

// wantKnown fails for a variable that serve would ignore.
func wantKnown(t *testing.T, program string, variables []string) {
	t.Helper()
	help := run(t, "", nil, program, "serve", "--help")
	for _, name := range variables {
		if !strings.Contains(help, "($"+name+")") {
			t.Errorf("serve does not read %s", name)
		}
	}
}

// try starts the deployment with its listeners on loopback, and checks that it limits.
func (d *deployment) try(t *testing.T) {
	t.Helper()
	d.ports = map[string]string{}
	if d.env["HEADGATE_API"] == "" {
		d.env["HEADGATE_API"] = "127.0.0.1:8081"
	}
	for name, value := range d.env {
		wantKnown(t, d.command[0], []string{name})
		switch {
		case name == "HEADGATE_LISTEN", name == "HEADGATE_API":
			_, port, _ := strings.Cut(value, ":")
			d.ports[port] = testenv.FreeAddr(t)
			d.env[name] = d.ports[port]
		case strings.HasPrefix(value, "/"):
			d.env[name] = d.root + value
		}
	}
	// A busy machine must not pass for an outage of Redis.
	start(t, append(d.environ(), "HEADGATE_STORE_TIMEOUT=20s"), d.env["HEADGATE_LISTEN"], d.command[0], d.command[1:]...)
	wantLimit(t, d.env["HEADGATE_LISTEN"])
}

func (d *deployment) environ() (list []string) {
	for name, value := range d.env {
		list = append(list, name+"="+value)
	}
	return list
}

// wantToken checks that the decision API takes this token, and no call without it.
func (d *deployment) wantToken(t *testing.T, token string) {
	t.Helper()
	api := d.env["HEADGATE_API"]
	if with, without := status("POST", api, "/v1/check", token), status("POST", api, "/v1/check", ""); with != 200 || without != 401 {
		t.Errorf("a check got %d with the token and %d without", with, without)
	}
}
