//go:build linux

package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// Output escape sequences.
const (
	// enterFullScreen switches to the alternate screen, hides the cursor, and disables line wrapping, because a
	// double-width character can make a line wider than its character count.
	enterFullScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveFullScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	// drawLineFormat moves to a row, erases it, and writes text in a style. Its arguments are in that order.
	drawLineFormat = "\x1b[%d;1H\x1b[2K\x1b[%sm%s\x1b[m"
)

// Input sequences. A terminal in application mode sends different sequences for the arrow keys.
const (
	keyCtrlC               = "\x03"
	keyUp                  = "\x1b[A"
	keyDown                = "\x1b[B"
	keyUpApplicationMode   = "\x1bOA"
	keyDownApplicationMode = "\x1bOB"
	keyPageUp              = "\x1b[5~"
	keyPageDown            = "\x1b[6~"
)

// The size, in characters, that is assumed if a terminal such as a serial console reports no size.
const (
	defaultWidth  = 80
	defaultHeight = 24
)

// keyPattern matches the input of one key press: an escape sequence or a single character.
var keyPattern = regexp.MustCompile(`\x1b[\[O]\d*[A-Z~]|.`)

// A terminal displays a [screen] and reads the keyboard.
type terminal struct {
	input    *os.File
	output   *os.File
	useColor bool
}

// findTerminal reports whether standard input and standard output are a terminal that supports escape sequences.
func findTerminal(env *command.Environment) (terminal, bool) {
	input, isInputFile := env.Stdin.(*os.File)
	output, isOutputFile := env.Stdout.(*os.File)
	isTerminal := isInputFile && isOutputFile && term.IsTerminal(int(input.Fd())) && term.IsTerminal(int(output.Fd()))
	if !isTerminal || env.Getenv("TERM") == "dumb" {
		return terminal{}, false
	}
	return terminal{input: input, output: output, useColor: env.Getenv("NO_COLOR") == ""}, true
}

// displayFrames runs the interactive display until the user quits or ctx ends, and then restores the terminal. Each
// element of frames holds the traffic rates of one polling interval.
func (t terminal) displayFrames(ctx context.Context, frames iter.Seq2[Frame, error]) (err error) {
	originalState, err := term.MakeRaw(int(t.input.Fd()))
	if err != nil {
		return err
	}
	fmt.Fprint(t.output, enterFullScreen)
	defer func() {
		fmt.Fprint(t.output, leaveFullScreen)
		err = errors.Join(err, term.Restore(int(t.input.Fd()), originalState))
	}()
	return t.runEventLoop(ctx, frames)
}

func (t terminal) runEventLoop(ctx context.Context, frames iter.Seq2[Frame, error]) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)

	// Frames and keys are read by separate goroutines, so that keys work while the daemon does not respond. Both
	// send functions that update the screen state to this goroutine, which owns that state.
	edits := make(chan func(*screen))
	sendEdit := func(edit func(*screen)) {
		select {
		case edits <- edit:
		case <-ctx.Done():
		}
	}
	go func() {
		for frame, err := range frames {
			sendEdit(func(s *screen) { s.recordPollResult(frame, err) })
		}
	}()
	go func() {
		defer quit()
		for key := range readKeys(t.input) {
			if key == "q" || key == "Q" || key == keyCtrlC {
				return
			}
			sendEdit(func(s *screen) { s.handleKey(key) })
		}
	}()

	var state screen
	for {
		if err := t.drawScreen(&state); err != nil {
			return err
		}
		select {
		case edit := <-edits:
			edit(&state)
		case <-resized:
		case <-ctx.Done():
			return nil
		}
	}
}

// readKeys yields each key press until reading from input fails.
func readKeys(input io.Reader) iter.Seq[string] {
	return func(yield func(string) bool) {
		buffer := make([]byte, 256)
		for {
			length, err := input.Read(buffer)
			for _, key := range keyPattern.FindAllString(string(buffer[:length]), -1) {
				if !yield(key) {
					return
				}
			}
			if err != nil {
				return
			}
		}
	}
}

func (t terminal) drawScreen(state *screen) error {
	width, height, err := term.GetSize(int(t.output.Fd()))
	if err != nil {
		return err
	}
	if width == 0 || height == 0 {
		width = defaultWidth
		height = defaultHeight
	}
	var buffer strings.Builder
	for index, line := range state.renderLines(width, height) {
		text := fitToWidth(line.text, width)
		if line.style == styleHeader {
			// The padding extends the reverse video across the whole line.
			text = fmt.Sprintf("%-*s", width, text)
		} else if !t.useColor {
			line.style = styleNormal
		}
		fmt.Fprintf(&buffer, drawLineFormat, index+1, line.style, text)
	}
	_, err = t.output.WriteString(buffer.String())
	return err
}
