package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/cli/command"
	"github.com/lbctl/lbctl/internal/cli/pcapng"
	"github.com/lbctl/lbctl/internal/dataplane/capture"
	"github.com/lbctl/lbctl/internal/spec"
)

// headerSnapLength is the default of --snap-length without --write. It is in bytes, and covers a frame's protocol
// headers.
const headerSnapLength = 128

const lostPacketsNote = "lost packets were processed as usual, but arrived too fast to capture; " +
	"narrow the filter, or use --sample"

func newCaptureCommand(env *command.Environment) *cobra.Command {
	var query api.CaptureQuery
	output := &captureOutput{env: env}
	cmd := &cobra.Command{
		Use:   "capture [SERVICE]",
		Short: "Show packets as they arrive, each with its verdict",
		Long: `Show the packets that are sent to VIPs as they arrive, each with its verdict.

tcpdump does not see these packets, because XDP processes them first. Filtering and
sampling happen in the XDP program. The capture ends when this command or the
daemon exits.`,
		Example: `  lbctl capture --drop any
  lbctl capture web --client 198.51.100.0/24 -c 20
  lbctl capture --sample 1000 -w - | tshark -r -`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runCapture(cmd, query, output) },
	}
	addTrafficFilter(env, cmd, &query.Filter)
	flags := cmd.Flags()
	flags.Func("drop", "only packets that are dropped for this `reason`, or \"any\"", func(text string) (err error) {
		query.Drop, err = spec.ParseChoice(text, append(capture.DropReasons(), capture.AnyDrop))
		return err
	})
	flags.Uint32Var(&query.OneIn, "sample", 0, "capture one in `N` matching packets, at random")
	flags.UintVarP(&query.Count, "count", "c", 0, "stop after this `number` of packets")
	flags.IntVarP(&query.SnapLength, "snap-length", "s", 0, fmt.Sprintf(
		"capture this many `bytes` of each frame (default %d, or with -w up to %d)",
		headerSnapLength, capture.MaxSnapLength))
	flags.StringVarP(&output.path, "write", "w", "", "write pcapng to this `file`, or to standard output if it is -")
	command.AddJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("write", "json")
	return cmd
}

func runCapture(cmd *cobra.Command, query api.CaptureQuery, output *captureOutput) error {
	if query.SnapLength < 0 || query.SnapLength > capture.MaxSnapLength {
		return command.NewUsageError("--snap-length %d: expected 0 to %d bytes",
			query.SnapLength, capture.MaxSnapLength)
	}
	if !cmd.Flag("snap-length").Changed && output.path == "" {
		query.SnapLength = headerSnapLength
	}
	output.asJSON = command.IsJSONRequested(cmd)
	ctx, stop := cancelOnSignal(cmd.Context())
	defer stop()
	captureErr := newClient(output.env, cmd).Capture(ctx, query, output.writeRecord)
	// A signal is the normal way to end a capture.
	if ctx.Err() != nil {
		captureErr = nil
	}
	closeErr := output.close()
	return errors.Join(captureErr, closeErr)
}

// A captureOutput writes the records of a capture as text, JSON or pcapng.
type captureOutput struct {
	env *command.Environment
	// path is the destination of pcapng output. It is empty for text and JSON.
	path   string
	asJSON bool

	// writePacket is nil until the daemon confirms that the capture has started.
	writePacket func(*api.Packet) error
	// file is nil unless the output is a file.
	file          *os.File
	capturedCount uint64
	lostCount     uint64
}

func (o *captureOutput) writeRecord(record api.CaptureRecord) error {
	// The output is opened at the first record, so that a rejected capture does not truncate an existing file.
	if o.writePacket == nil {
		if err := o.open(); err != nil {
			return err
		}
		fmt.Fprintln(o.env.Stderr, "Capturing; Ctrl-C stops.")
	}
	o.lostCount = record.Lost
	if record.Packet == nil {
		return nil
	}
	o.capturedCount++
	return o.writePacket(record.Packet)
}

func (o *captureOutput) open() error {
	switch {
	case o.asJSON:
		encoder := json.NewEncoder(o.env.Stdout)
		o.writePacket = func(packet *api.Packet) error { return encoder.Encode(packet) }
		return nil
	case o.path == "":
		o.writePacket = func(packet *api.Packet) error { return printPacket(o.env.Stdout, packet) }
		return nil
	case o.path == "-":
		return o.startPcapng(o.env.Stdout)
	}
	// Only the owner may read the file, because it holds clients' packets.
	file, err := os.OpenFile(o.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	o.file = file
	return o.startPcapng(file)
}

func (o *captureOutput) startPcapng(destination io.Writer) error {
	writer, err := pcapng.NewWriter(destination)
	if err != nil {
		return err
	}
	o.writePacket = func(packet *api.Packet) error {
		return writer.WritePacket(pcapng.Packet{
			Time:      packet.Time,
			Interface: getIngressName(packet),
			Frame:     packet.Frame,
			Length:    packet.Length,
			Comment:   formatVerdict(packet),
		})
	}
	return nil
}

// close prints the packet counts if the capture started, and closes the output file if there is one.
func (o *captureOutput) close() error {
	if o.writePacket != nil {
		fmt.Fprintf(o.env.Stderr, "%d captured, %d lost.\n", o.capturedCount, o.lostCount)
	}
	if o.lostCount > 0 {
		printNotes(o.env.Stderr, []string{lostPacketsNote})
	}
	if o.file == nil {
		return nil
	}
	return o.file.Close()
}
