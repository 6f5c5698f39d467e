package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set in a release with -ldflags "-X main.version=v1.2.3". Other
// builds report what the Go toolchain recorded.
var version string

type versionCmd struct {
	JSON bool `help:"Print JSON."`
}

type buildInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (c *versionCmd) Run(std streams) error {
	build := thisBuild()
	if c.JSON {
		return std.printJSON(build)
	}
	_, err := fmt.Fprintf(std.stdout, "headgate %s (%s, %s)\n", build.Version, build.Go, build.Platform)
	return err
}

func thisBuild() buildInfo {
	build := buildInfo{Version: "devel", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if recorded, ok := debug.ReadBuildInfo(); ok {
		if v := recorded.Main.Version; v != "" && v != "(devel)" {
			build.Version = v
		}
		for _, setting := range recorded.Settings {
			if setting.Key == "vcs.revision" {
				build.Commit = setting.Value
			}
		}
	}
	if version != "" {
		build.Version = version
	}
	return build
}
