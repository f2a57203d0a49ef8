package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// translateSyntaxError replaces an error of the YAML parser with one that names the likely mistake.
func (d *document) translateSyntaxError(err error) error {
	syntaxErr, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return err
	}
	message := syntaxErr.Message
	position := syntaxErr.Mark
	if syntaxErr.Stage == yaml.ReaderStage {
		// An encoding error has a byte offset but no line.
		line := countLines(d.text[:min(position.Index, len(d.text))])
		return lineErrorf(line, "%s; save the file as UTF-8 text", message)
	}
	lastLine := countLines(bytes.TrimRight(d.text, " \t\r\n"))
	contextLine := syntaxErr.ContextMark.Line // the start of the enclosing construct, or 0
	switch {
	case position.Line > lastLine || position.Index >= len(d.text):
		return lineErrorf(lastLine,
			"unexpected end of the text (%s); it is truncated, or lacks a closing quote or bracket", message)
	case strings.Contains(message, "expected ':'"):
		return lineErrorf(contextLine,
			"the line is neither 'key: value' nor '- item'; add the colon or the dash, and a space after it")
	case bytes.HasPrefix(bytes.TrimLeft(d.getLine(position.Line), " "), []byte("\t")):
		return lineErrorf(position.Line, "YAML allows no tab in indentation; use spaces")
	case contextLine != 0 && contextLine != position.Line:
		return lineErrorf(position.Line,
			"invalid YAML: %s; check the indentation, quotes and brackets from line %d on", message, contextLine)
	}
	return lineErrorf(position.Line,
		"invalid YAML at column %d: %s; check the indentation, quotes and brackets", position.Column, message)
}

func countLines(text []byte) int { return 1 + bytes.Count(text, []byte("\n")) }

// unquotedIPv6Pattern captures an address such as [2001:db8::1]:53/udp outside quotes and comments.
var unquotedIPv6Pattern = regexp.MustCompile(`^(?:[^#]*[\s,\[])?(\[[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*\]:[\d*][\w/-]*)`)

// annotateError converts err to an [*Error] with the file name and the line.
func (d *document) annotateError(err error) error {
	line, cause := locateError(d.root, err)
	// An unquoted IPv6 address causes several different errors, none of which names the mistake.
	if match := unquotedIPv6Pattern.FindSubmatch(d.getLine(line)); match != nil {
		cause = fmt.Errorf("YAML reads the brackets of %s as a list; put it in quotes: %[1]q", match[1])
	}
	// Text copied from web pages contains no-break spaces. The parser may fail only on the next line.
	for _, candidate := range []int{line, line - 1} {
		beforeComment, _, _ := bytes.Cut(d.getLine(candidate), []byte("#"))
		if bytes.ContainsRune(beforeComment, '\u00a0') {
			cause = fmt.Errorf("%w (line %d has a no-break space, which is not whitespace in YAML)", cause, candidate)
		}
	}
	return &Error{File: d.fileName, Line: line, Err: cause}
}

// getLine returns up to maxScalarLength bytes of the line with the given number, counted from 1.
// It returns nil if there is no such line.
func (d *document) getLine(number int) []byte {
	currentNumber := 0
	for line := range bytes.Lines(d.text) {
		currentNumber++
		if currentNumber == number {
			return line[:min(len(line), maxScalarLength)]
		}
	}
	return nil
}
