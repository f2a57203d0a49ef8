//go:build linux

package doctor

import (
	"regexp"
	"strings"
)

var (
	quotedCommandPattern = regexp.MustCompile(`'((?:ip|lbctl|mount|sysctl) [^']+)'`)
	safeShellWordPattern = regexp.MustCompile(`^[\w./@:+-]+$`)
)

// extractCommands returns the shell commands that an lbctl error message suggests in single quotes.
func extractCommands(message string) []string {
	var commands []string
	for _, match := range quotedCommandPattern.FindAllStringSubmatch(message, -1) {
		commands = append(commands, match[1])
	}
	return commands
}

// quoteShellWord quotes word, if necessary, so that a POSIX shell reads it as one literal argument.
func quoteShellWord(word string) string {
	if safeShellWordPattern.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
