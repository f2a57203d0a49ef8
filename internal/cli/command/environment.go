// Package command defines the conventions that all lbctl commands follow: their injected environment, their output
// formats and their exit statuses.
package command

import (
	"context"
	"io"
	"iter"
	"os"

	"github.com/lbctl/lbctl/api"
)

// StdinName is the name of standard input in error messages.
const StdinName = "standard input"

// An Environment holds the dependencies of the commands, so that tests can run them in-process.
type Environment struct {
	Stdin  io.Reader
	Stdout io.Writer
	Stderr io.Writer
	// Getenv returns the value of an environment variable, as [os.Getenv] does.
	Getenv func(name string) string
	// NewClient returns a client of the daemon that listens on the Unix socket at the given path.
	NewClient func(socket string) Client
	// Version is the version of this binary.
	Version string
}

// A Client is the control API as the commands use it. [api.Client] implements it.
type Client interface {
	api.Balancer
	Events(ctx context.Context, after uint64) ([]api.Event, error)
	Follow(ctx context.Context, after uint64) iter.Seq2[api.Event, error]
}

// OpenInput opens the file at path, or standard input if path is "-". It also returns the input's name for error
// messages.
func (e *Environment) OpenInput(path string) (input io.ReadCloser, name string, err error) {
	if path == "-" {
		return io.NopCloser(e.Stdin), StdinName, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, "", err
	}
	return file, path, nil
}
