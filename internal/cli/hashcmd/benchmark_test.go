package hashcmd

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

// BenchmarkHash measures each subcommand from argument parsing to output.
func BenchmarkHash(b *testing.B) {
	b.Chdir(b.TempDir())
	for _, size := range []struct{ nodeCount, keyCount int }{{10, 1000}, {1000, 1_000_000}} {
		mustWriteItemFile(b, "nodes", size.nodeCount)
		mustWriteItemFile(b, "more-nodes", size.nodeCount+1)
		keys := mustWriteItemFile(b, "keys", size.keyCount)
		for _, arguments := range []string{
			"lookup --algorithm maglev --nodes nodes",
			"diff --algorithm maglev --nodes nodes --to more-nodes --keys keys",
			"analyze --nodes nodes --keys keys",
			"route --nodes nodes --from item-0 key",
		} {
			subcommand, _, _ := strings.Cut(arguments, " ")
			b.Run(fmt.Sprintf("%s/nodes=%d/keys=%d", subcommand, size.nodeCount, size.keyCount), func(b *testing.B) {
				for b.Loop() {
					var stderr strings.Builder
					if status := executeCommand(b, bytes.NewReader(keys), io.Discard, &stderr, arguments); status != 0 {
						b.Fatalf("exit status %d: %s", status, &stderr)
					}
				}
			})
		}
	}
}

// mustWriteItemFile writes lineCount distinct lines to the file at path, and returns the content.
func mustWriteItemFile(b *testing.B, path string, lineCount int) []byte {
	b.Helper()
	var content []byte
	for index := range lineCount {
		content = fmt.Appendf(content, "item-%d\n", index)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		b.Fatal(err)
	}
	return content
}
