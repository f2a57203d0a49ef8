package config

import (
	"fmt"

	"go.yaml.in/yaml/v4"

	"github.com/lbctl/lbctl/internal/spec"
)

// An Error is a parse or validation error with its position in a file.
type Error struct {
	File string
	// Line is counted from 1. It is 0 if the error concerns the whole file.
	Line int
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s, line %d: %v", e.File, e.Line, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// An itemError attributes an error to one item of a list. Nested with [spec.FieldError] values, it
// forms a path through the document, so that validation code needs no line numbers.
type itemError struct {
	index int
	error
}

// wrapItemError attributes err to the item at index in the list under key.
func wrapItemError(key string, index int, err error) error {
	return &spec.FieldError{Key: key, Err: &itemError{index: index, error: err}}
}

func itemErrorf(key string, index int, format string, args ...any) error {
	return wrapItemError(key, index, fmt.Errorf(format, args...))
}

// A lineError has an explicit line number. It is for an error that no path of keys can locate, such as an unknown key.
type lineError struct {
	line int
	error
}

func lineErrorf(line int, format string, args ...any) error {
	return &lineError{line: line, error: fmt.Errorf(format, args...)}
}

func nodeErrorf(node *yaml.Node, format string, args ...any) error {
	return lineErrorf(node.Line, format, args...)
}

// locateError walks down from root along the keys and list indexes that the wrappers of err hold, and returns the
// line of the deepest node that exists. cause is err without the wrappers above the innermost list item, because
// the line already identifies that item.
func locateError(root *yaml.Node, err error) (line int, cause error) {
	node := root
	line = root.Line
	cause = err
	for {
		switch step := err.(type) { //nolint:errorlint // Each level of wrapping is one step of the path.
		case *spec.FieldError:
			key, value := findKey(node, step.Key)
			if key == nil {
				node = new(yaml.Node)
			} else {
				line = key.Line
				node = value
			}
			err = step.Err
		case *itemError:
			if list := resolveAlias(node); list.Kind == yaml.SequenceNode {
				node = list.Content[step.index]
				line = node.Line
			}
			err = step.error
			cause = step.error
		case *lineError:
			return step.line, cause
		default:
			return line, cause
		}
	}
}
