// Command lbctl is a layer-4 load balancer for Linux and a toolkit for consistent hashing.
package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli"
	"github.com/lbctl/lbctl/internal/cli/command"
)

// release is the version of a packaged build. packaging/build sets it with the linker's -X flag.
var release string

func main() {
	env := &command.Environment{
		Stdin:     os.Stdin,
		Stdout:    os.Stdout,
		Stderr:    os.Stderr,
		Getenv:    os.Getenv,
		NewClient: func(socket string) command.Client { return api.NewClient(socket) },
		Version:   getVersion(),
	}
	os.Exit(cli.Run(context.Background(), env, os.Args[1:]))
}

func getVersion() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
