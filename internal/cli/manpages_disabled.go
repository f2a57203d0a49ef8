//go:build !manpages

package cli

import "github.com/spf13/cobra"

// addPackagingCommands adds nothing, because the shipped binary does not generate man pages.
func addPackagingCommands(*cobra.Command) {}
