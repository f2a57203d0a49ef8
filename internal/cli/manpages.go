//go:build manpages

package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// addPackagingCommands adds the command with which packaging/build generates the man pages. The build tag keeps
// the command and its Markdown renderer out of the shipped binary.
func addPackagingCommands(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use:    "manpages DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			root.DisableAutoGenTag = true
			escapeMarkdown(root)
			header := &doc.GenManHeader{Section: "8", Source: "lbctl " + root.Version, Manual: "lbctl manual"}
			return doc.GenManTree(root, header, args[0])
		},
	})
}

// escapeMarkdown edits the descriptions of cmd and its subcommands, which are plain text, so that the generator does
// not interpret them as Markdown.
func escapeMarkdown(cmd *cobra.Command) {
	escaper := strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`, "#", `\#`)
	paragraphs := strings.Split(cmd.Long, "\n\n")
	for index, paragraph := range paragraphs {
		isPreformatted := strings.HasPrefix(paragraph, "  ") || strings.Contains(paragraph, "\n  ")
		if isPreformatted {
			paragraphs[index] = "```\n" + paragraph + "\n```"
		} else {
			paragraphs[index] = escaper.Replace(paragraph)
		}
	}
	cmd.Long = strings.Join(paragraphs, "\n\n")
	for _, subcommand := range cmd.Commands() {
		escapeMarkdown(subcommand)
	}
}
