// Package file parses the node files and key files that 'lbctl hash' reads.
package file

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/lbctl/lbctl/internal/textfile"
)

const (
	maxLineBytes   = 1 << 20
	readBufferSize = 64 << 10
)

var errLineTooLong = errors.New("the line is over the limit of 1 MiB; put each entry on its own line")

// forEachLine calls visit for each non-blank line of input, with leading and trailing white space removed. The line
// is valid only until visit returns. fileName is used in error messages.
func forEachLine(input io.Reader, fileName string, visit func(lineNumber int, line []byte) error) error {
	scanner := bufio.NewScanner(textfile.NewReader(bufio.NewReaderSize(input, readBufferSize)))
	scanner.Buffer(make([]byte, readBufferSize), maxLineBytes)
	lineNumber := 0
	for scanner.Scan() {
		lineNumber++
		line := bytes.TrimSpace(scanner.Bytes())
		if len(line) == 0 {
			continue
		}
		if err := visit(lineNumber, line); err != nil {
			return err
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return newLineError(fileName, lineNumber+1, errLineTooLong)
	}
	return scanner.Err()
}

func newLineError(fileName string, lineNumber int, cause error) error {
	return fmt.Errorf("%s, line %d: %w", fileName, lineNumber, cause)
}

// newCharacterError returns the error for a control character or zero-width character inside a line.
func newCharacterError(character rune) error {
	switch character {
	case '\t':
		return errors.New("tab inside a key; put one key on each line, for example with `cut -f1`")
	case '\r':
		return errors.New("carriage return inside a line; save the file with LF or CRLF line endings")
	case 0:
		return errors.New("NUL byte; save the file as UTF-8 text")
	}
	return fmt.Errorf("non-printing character %U; remove it", character)
}
