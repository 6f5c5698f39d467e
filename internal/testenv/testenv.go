// Package testenv finds what tests need from the machine they run on.
package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Root is the top folder of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Program gives the path of a program in .tools/bin or on PATH. Without it the
// test is skipped, or fails under CI=true.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join(Root(), ".tools", "bin", name), name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed; make test and make e2e install what they need", name)
	}
	t.Skipf("%s is not installed; make test and make e2e install what they need", name)
	return ""
}

// Sample gives the path of a public data file that is not part of the
// repository, under $HEADGATE_SAMPLES. Without it the test is skipped.
func Sample(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("HEADGATE_SAMPLES"), filepath.Join(Root(), "..", "shared")), name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("no sample %s: set HEADGATE_SAMPLES to the folder that holds it", name)
	}
	return path
}
