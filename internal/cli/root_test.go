package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lbctl/lbctl/internal/cli/command"
)

func newTestRootCommand() *cobra.Command {
	return NewRootCommand(&command.Environment{Getenv: func(string) string { return "" }})
}

func TestRootCommand(t *testing.T) {
	runCommand(t, nil, "", "--version").expectContains(t, 0, "v1.2.3", "")
	runCommand(t, nil, "", "--help").expectContains(t, 0, "Consistent hashing (no daemon needed):\n  hash ", "")
	runCommand(t, nil, "", "import").expectContains(t, 2, "", "a command is needed")
	runCommand(t, nil, "", "valdate").expectContains(t, 2, "", `did you mean "validate"?`)
	runCommand(t, nil, "", "schema --yaml").expectContains(t, 2, "", "Run 'lbctl schema --help' for usage.")
}

func TestEveryCommandIsInHelpGroup(t *testing.T) {
	for _, cmd := range newTestRootCommand().Commands() {
		if cmd.GroupID == "" && !cmd.Hidden {
			t.Errorf("%s is in no help group", cmd.CommandPath())
		}
	}
}

func TestManualListsEveryCommandAndSetting(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	expectDocumented := func(name string) {
		if !regexp.MustCompile("`" + name + "[` ]").Match(manual) {
			t.Errorf("docs/cli.md does not mention %s", name)
		}
	}
	commandsWithSettings := regexp.MustCompile(`^(run|service|backend)\b`)
	var visit func(parent *cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			visit(cmd)
			name := strings.TrimPrefix(cmd.CommandPath(), "lbctl ")
			if !cmd.HasSubCommands() && !cmd.Hidden {
				expectDocumented(name)
			}
			if commandsWithSettings.MatchString(name) {
				cmd.Flags().VisitAll(func(flag *pflag.Flag) { expectDocumented("--" + flag.Name) })
			}
		}
	}
	visit(newTestRootCommand())
}

func TestFileCommandsNeedNoDaemon(t *testing.T) {
	const rules = "-A -t 203.0.113.1:80 -s wrr\n-a -t 203.0.113.1:80 -r 192.0.2.1:80 -g -w 1\n"
	importedYAML := runCommand(t, nil, rules, "import ipvsadm").stdout
	importedJSON := runCommand(t, nil, rules, "import ipvsadm --json").stdout
	for _, test := range []struct {
		commandLine, stdin             string
		expectedStatus                 int
		expectedStdout, expectedStderr string
	}{
		{"import ipvsadm -f -", rules, 0, `# ipvsadm line 1: the scheduler "wrr"`, `note: line 1: the scheduler "wrr"`},
		{"import ipvsadm", "-A -f 1 -s rr", 1, "", "no service has an equivalent"},
		{"validate -f -", importedYAML, 0, "Valid: 1 service with 1 backend.", ""},
		{"validate -f - --json", importedJSON, 0, `"backends": 1`, ""},
		{"validate -f -", "\nservices:", 1, "", "standard input, line 2: "},
		{"validate -f missing.yaml", "", 1, "", "missing.yaml"},
		{"validate", "", 2, "", `"file" not set`},
		{"schema", "", 0, `"$schema"`, ""},
	} {
		result := runCommand(t, nil, test.stdin, test.commandLine)
		result.expectContains(t, test.expectedStatus, test.expectedStdout, test.expectedStderr)
	}
}
