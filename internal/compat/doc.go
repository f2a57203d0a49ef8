// Package compat has only tests. They guard the released interface: commands and flags, JSON fields, configuration
// keys, metrics, event names and the public Go API.
//
// Each test describes one part of the current code as a list of lines, and fails if the list lacks a line of its
// golden file in testdata. A rename or a removal therefore fails, and an addition passes.
//
// The golden files were generated from version 0.1.0 (commit efd0734). At each release, record its additions with
//
//	go test ./internal/compat -update
//
// which never removes a line.
package compat
