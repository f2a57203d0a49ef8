package file

import "io"

// ForEachKey calls visit for each key in input, in constant memory. A key is a non-blank line without its leading and
// trailing white space, and is valid only until visit returns. Syntax errors include fileName and the line number.
func ForEachKey(input io.Reader, fileName string, visit func(key []byte) error) error {
	return forEachLine(input, fileName, func(lineNumber int, key []byte) error {
		for _, character := range key {
			// A printable character fails the first comparison, which skips the other three.
			if character < ' ' && (character == '\t' || character == '\r' || character == 0) {
				return newLineError(fileName, lineNumber, newCharacterError(rune(character)))
			}
		}
		return visit(key)
	})
}
