package demo

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"

	"github.com/lbctl/lbctl/internal/netlab"
)

// RunDetached runs a demo in a child process that outlives this one, and returns the child's report. The child runs the
// executable at the path binary, and args must make it call [Demo.ServeUntilDone].
func RunDetached(ctx context.Context, binary string, args ...string) (*Report, error) {
	var stderr bytes.Buffer
	child := exec.Command(binary, args...)
	child.Dir = "/"
	child.Stderr = &stderr
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, err := child.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := child.Start(); err != nil {
		return nil, err
	}
	terminate := func() { _ = child.Process.Signal(syscall.SIGTERM) }
	cancelTermination := context.AfterFunc(ctx, terminate)
	report := new(Report)
	err = json.UnmarshalDecode(jsontext.NewDecoder(stdout), report)
	isRunning := cancelTermination()
	if isRunning && err == nil {
		return report, child.Process.Release()
	}
	terminate()
	exitErr := child.Wait()
	if message := strings.TrimSpace(stderr.String()); message != "" {
		return nil, errors.New(strings.TrimPrefix(message, "lbctl: "))
	}
	return nil, fmt.Errorf("read the report of the demo process: %w", errors.Join(err, exitErr))
}

// ServeUntilDone writes report to standard output for [RunDetached], and blocks until ctx ends. If the parent has
// already exited, the broken pipe ends this process too. The status page is served on pageListener unless that is nil.
func (d *Demo) ServeUntilDone(ctx context.Context, report *Report, pageListener net.Listener) error {
	sudo := ""
	if os.Getenv("SUDO_USER") != "" {
		sudo = "sudo "
	}
	lbctl := fmt.Sprintf("%s%s --socket %s ", sudo, quoteForShell(d.binary), d.balancers[0].Socket)
	report.Kept = &DetachedLab{
		PID: os.Getpid(),
		Try: []string{
			lbctl + "status",
			fmt.Sprintf("%snsenter --net=%s curl -s --noproxy '*' http://%s/",
				sudo, d.network.Client.NamespacePath(), netlab.VIP[netlab.IPv4]),
			fmt.Sprintf("%sbackend drain %s %s", lbctl, serviceName, report.Backends[0].Address),
			lbctl + "backend list",
		},
		Remove: fmt.Sprintf("%skill %d", sudo, os.Getpid()),
	}
	if pageListener != nil {
		report.Kept.Page = fmt.Sprintf("http://%s/", pageListener.Addr())
		d.serveStatusPage(ctx, pageListener)
	}
	if err := json.MarshalWrite(os.Stdout, report); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

var shellSafeWord = regexp.MustCompile(`^[\w/.-]+$`)

func quoteForShell(s string) string {
	if shellSafeWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
