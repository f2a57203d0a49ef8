//go:build !linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// addBalancerCommands adds nothing, because the balancer needs Linux.
func addBalancerCommands(*cobra.Command, *command.Environment) {}
