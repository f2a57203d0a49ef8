package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/doctor"
)

// maxFindingsPerCheck limits the text output, so that a fault that many backends share does not hide other faults.
const maxFindingsPerCheck = 20

func newDoctorCommand(env *command.Environment) *cobra.Command {
	var query api.DoctorQuery
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the host and the backends, and print the commands that fix faults",
		Long: `Check the kernel, privileges, bpffs, and each interface's XDP mode and offloads.
If a daemon is running, also check each backend's next hop, path MTU and configuration.

The command changes nothing. The exit status is 1 if it finds a fault.`,
		Example: "  lbctl doctor\n  lbctl doctor --interface eth0    # before the first start",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			diagnosis, err := newClient(env, cmd).Doctor(cmd.Context(), query)
			// The host can be checked without a daemon, and by a user who cannot open the daemon's socket.
			if errors.Is(err, api.ErrUnreachable) || err != nil && os.Geteuid() != 0 {
				diagnosis = diagnoseWithoutDaemon(getPathFlag(cmd, pinDirFlag), query.Interfaces, err)
			} else if err != nil {
				return err
			}
			if err := command.PrintResult(cmd, diagnosis, printDiagnosis); err != nil {
				return err
			}
			return checkNoFaults(diagnosis.Findings)
		},
	}
	cmd.Flags().StringSliceVar(&query.Interfaces, "interface", nil,
		"`name` of an interface to check in addition to a running daemon's; repeat the flag for each")
	registerInterfaceCompletion(cmd)
	command.AddJSONFlag(cmd)
	return cmd
}

// diagnoseWithoutDaemon checks the host in this process, and adds a note that reports requestErr, the error from
// the request to the daemon.
func diagnoseWithoutDaemon(pinDir string, interfaceNames []string, requestErr error) api.Diagnosis {
	message := "backends were not checked"
	if len(interfaceNames) == 0 {
		message += ", nor were interfaces (specify --interface)"
	}
	note := api.Finding{Check: "daemon", Level: api.Note, Message: fmt.Sprintf("%s: %v", message, requestErr)}
	return api.Diagnosis{Findings: append(doctor.CheckHost(pinDir, nil, interfaceNames), note)}
}

func printDiagnosis(w io.Writer, diagnosis api.Diagnosis) {
	countByCheck := map[string]int{}
	for _, finding := range diagnosis.Findings {
		countByCheck[finding.Check]++
		switch count := countByCheck[finding.Check]; {
		case count <= maxFindingsPerCheck:
			printFinding(w, finding)
		case count == maxFindingsPerCheck+1:
			fmt.Fprintf(w, "\t%s\tmore findings are omitted; --json lists all\n", finding.Check)
		}
	}
}

func printFinding(w io.Writer, finding api.Finding) {
	fmt.Fprintf(w, "%s\t%s\t%s\n", finding.Level, finding.Check, finding.Message)
	if finding.FixOn.IsValid() {
		fmt.Fprintf(w, "\t\tfix, on %s: %s\n", finding.FixOn, finding.Fix)
	} else if finding.Fix != "" {
		fmt.Fprintf(w, "\t\tfix: %s\n", finding.Fix)
	}
}

// checkNoFaults returns an error if any finding is a fault.
func checkNoFaults(findings []api.Finding) error {
	faultCount := 0
	for _, finding := range findings {
		if finding.Level == api.Fault {
			faultCount++
		}
	}
	if faultCount == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d findings are faults; fix them and run 'lbctl doctor' again", faultCount, len(findings))
}
