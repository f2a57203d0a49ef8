//go:build linux

package top

import (
	"fmt"
	"slices"

	"github.com/lbctl/lbctl/internal/cli/command"
)

// A screen is the state of the interactive display. It does no I/O.
type screen struct {
	layout tableLayout
	// frame holds the rates of the latest refresh of the display. Its Time is zero until the first poll succeeds.
	frame Frame
	// pollErr is the error of the latest poll, or nil if frame is current.
	pollErr error
	// scrollOffset is the index of the first visible line below the table's header.
	scrollOffset int
	// pageSize is the number of table lines that fit below the header.
	pageSize int
}

// recordPollResult stores the result of a poll. After an error, the previous frame stays visible.
func (s *screen) recordPollResult(frame Frame, pollErr error) {
	s.pollErr = pollErr
	if pollErr == nil {
		s.frame = frame
	}
}

// handleKey applies one key press. It may move scrollOffset out of range, which renderLines corrects.
func (s *screen) handleKey(key string) {
	switch key {
	case "j", keyDown, keyDownApplicationMode:
		s.scrollOffset++
	case "k", keyUp, keyUpApplicationMode:
		s.scrollOffset--
	case " ", keyPageDown:
		s.scrollOffset += s.pageSize
	case keyPageUp:
		s.scrollOffset -= s.pageSize
	case "b":
		s.layout.hideBackends = !s.layout.hideBackends
		s.scrollOffset = 0
	case "s":
		s.layout.sortByTraffic = !s.layout.sortByTraffic
		s.scrollOffset = 0
	}
}

// renderLines returns one line for each row of a terminal whose size in characters is width by height. The last
// line is the footer.
func (s *screen) renderLines(width, height int) []styledLine {
	s.layout.terminalWidth = width
	var lines []styledLine
	footer := styledLine{styleDim, "q quit  j/k scroll  b backends  s sort"}
	if !s.frame.Time.IsZero() {
		table := s.layout.renderTable(s.frame)
		header := table[0]
		body := table[1:]
		lines = append(renderSummary(s.frame), header)
		s.pageSize = max(height-len(lines)-1, 0)
		s.scrollOffset = max(min(s.scrollOffset, len(body)-s.pageSize), 0)
		visible := body[s.scrollOffset:min(s.scrollOffset+s.pageSize, len(body))]
		lines = append(lines, visible...)
		if len(visible) < len(body) {
			footer.text += fmt.Sprintf("  %d-%d/%d", s.scrollOffset+1, s.scrollOffset+len(visible), len(body))
		}
	}
	if command.IsDaemonOutage(s.pollErr) {
		footer = styledLine{styleError, command.ReconnectingMessage}
	} else if s.pollErr != nil {
		footer = styledLine{styleError, s.pollErr.Error()}
	}
	lines = append(lines, slices.Repeat([]styledLine{blankLine}, height)...)
	return append(lines[:height-1], footer)
}
