package envoy

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxConfigBytes bounds all the files of a config together.
const maxConfigBytes = 8 << 20

type file struct {
	path, text string
}

// readFiles returns every file at or under path, in the order of their names. It
// follows symbolic links and skips names that start with a dot, which together
// read a Kubernetes ConfigMap once.
func readFiles(path string) ([]file, error) {
	r := fileReader{budget: maxConfigBytes}
	err := r.read(path, nil)
	return r.files, err
}

type fileReader struct {
	files  []file
	budget int64
}

func (r *fileReader) read(path string, parents []os.FileInfo) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		return r.readFile(path)
	case !info.IsDir():
		return fmt.Errorf("%s is neither a file nor a directory", path)
	case slices.ContainsFunc(parents, func(parent os.FileInfo) bool { return os.SameFile(parent, info) }):
		return fmt.Errorf("%s links to a directory that contains it", path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if err := r.read(filepath.Join(path, entry.Name()), append(parents, info)); err != nil {
			return err
		}
	}
	return nil
}

func (r *fileReader) readFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var text strings.Builder
	size, err := io.Copy(&text, io.LimitReader(f, r.budget+1))
	if err != nil {
		return err
	}
	if r.budget -= size; r.budget < 0 {
		return fmt.Errorf("%s takes the config past its limit of %d MiB", path, maxConfigBytes>>20)
	}
	r.files = append(r.files, file{path, text.String()})
	return nil
}

// IsConfig tells an Envoy config from a policy: it is a directory, or a file with
// a domain or descriptors at its top.
func IsConfig(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err == nil && info.IsDir()
	}
	var top struct{ Domain, Descriptors yaml.Node }
	files, err := readFiles(path)
	return err == nil && yaml.Unmarshal([]byte(files[0].text), &top) == nil && (!top.Domain.IsZero() || !top.Descriptors.IsZero())
}
