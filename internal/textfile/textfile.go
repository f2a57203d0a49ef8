// Package textfile reads text as editors save it: as UTF-8 with or without a byte-order mark,
// or as UTF-16 with one. Its results are UTF-8 without the mark. Bytes that are not valid
// UTF-8 pass through unchanged, so that a parser can report their position.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A TooLargeError reports that the input exceeds the size limit.
type TooLargeError struct {
	MaxSize int // in bytes, before decoding
}

func (e *TooLargeError) Error() string {
	const mebibyte = 1 << 20
	if e.MaxSize%mebibyte == 0 {
		return fmt.Sprintf("the file is over the limit of %d MiB", e.MaxSize/mebibyte)
	}
	return fmt.Sprintf("the file is over the limit of %d bytes", e.MaxSize)
}

func newDecoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// NewReader returns a reader that decodes input as a stream, with no size limit.
func NewReader(input io.Reader) io.Reader { return transform.NewReader(input, newDecoder()) }

// Decode returns the text in data.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(newDecoder(), data)
	return text, err
}

// ReadAll reads and decodes input. It returns a [*TooLargeError] after more than maxSize bytes.
func ReadAll(input io.Reader, maxSize int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(input, int64(maxSize)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, &TooLargeError{MaxSize: maxSize}
	}
	return Decode(data)
}

// ReadFile calls [ReadAll] on the file at path.
func ReadFile(path string, maxSize int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(file, maxSize)
}

// Lines yields each line of text with its number, counted from 1. A line ends in LF, CRLF
// or CR, which is not part of the yielded line.
func Lines(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		number := 0
		for chunk := range bytes.Lines(text) {
			chunk = bytes.TrimSuffix(chunk, []byte("\n"))
			chunk = bytes.TrimSuffix(chunk, []byte("\r"))
			for line := range bytes.SplitSeq(chunk, []byte("\r")) {
				number++
				if !yield(number, line) {
					return
				}
			}
		}
	}
}
