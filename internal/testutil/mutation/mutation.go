// Package mutation shows that a test can fail. It introduces one fault at a time (a mutant) into the Go or the BPF
// source, and expects the test to detect each fault. It never changes the files in the working tree.
//
// Building is the expensive step, so a suite builds one test binary that contains every Go mutant, and an environment
// variable selects the active one. A C mutant costs one run of clang, and the same binary loads the resulting object.
package mutation

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/testutil"
)

// A Mutant is a fault that a text substitution introduces.
type Mutant struct {
	// Name describes the fault, and is unique in its suite.
	Name string
	// File is a .go file, or a .c or .h file under bpf/. The path is relative to the root of the module.
	File string
	// Original must occur exactly once in File. In a Go file it must lie inside the body of a declared function.
	Original    string
	Replacement string
}

// A Suite is a set of mutants and the test that must detect them.
type Suite struct {
	Mutants []Mutant
	// Test is the name of a test function in the package that runs the suite.
	Test string
	// Args holds additional flags for the test binary.
	Args []string
	// ExpectedOutput is text that Test prints only when it detects a fault. It distinguishes a detection from an
	// unrelated failure, such as a mutated program that the verifier rejects.
	ExpectedOutput string
}

// ExpectApplicable fails the test for each mutant that does not match the current source. It compiles nothing, so it is
// fast enough for every test run.
func (s Suite) ExpectApplicable(t *testing.T) {
	t.Helper()
	if err := s.validate(mustFindModuleRoot(t)); err != nil {
		t.Error(err)
	}
}

// ExpectDetected checks that s.Test passes on the unchanged source, and fails with each mutant in a parallel subtest.
// It skips the test unless LBCTL_TEST_LONG=1.
func (s Suite) ExpectDetected(t *testing.T) {
	t.Helper()
	testutil.RequireLongRun(t)
	root := mustFindModuleRoot(t)
	testutil.Must(t, s.validate(root))
	binary := mustBuildTestBinary(t, root, s.Mutants)

	// The control run, which has no mutant, loads an object from the same clang command as the C mutants do.
	var controlEnvironment []string
	if containsCMutant(s.Mutants) {
		controlEnvironment = []string{objectVariable + "=" + mustCompileBPFObject(t, root)}
	}
	output, err := s.runTest(t, binary, controlEnvironment...)
	if err != nil || !strings.Contains(output, "--- PASS: "+s.Test+" ") {
		t.Fatalf("%s did not pass without a mutant (%v):\n%s", s.Test, err, output)
	}

	for _, mutant := range s.Mutants {
		t.Run(mutant.Name, func(t *testing.T) {
			t.Parallel()
			selector := mutantVariable + "=" + mutant.Name
			if mutant.isC() {
				selector = objectVariable + "=" + mustCompileBPFObject(t, root, mutant)
			}
			output, err := s.runTest(t, binary, selector)
			if err == nil || !strings.Contains(output, s.ExpectedOutput) {
				t.Errorf("%s did not fail with %q (%v):\n%s", s.Test, s.ExpectedOutput, err, output)
			}
		})
	}
}

// runTest runs the subtests of s.Test one at a time, so that the first failure skips the remaining subtests.
func (s Suite) runTest(t *testing.T, binary string, environment ...string) (output string, err error) {
	args := append([]string{"-test.run=^" + s.Test + "$", "-test.v", "-test.failfast", "-test.parallel=1"}, s.Args...)
	command := exec.CommandContext(t.Context(), binary, args...)
	command.Env = append(os.Environ(), environment...)
	combined, err := command.CombinedOutput()
	return string(combined), err
}

// validate returns an error for each mutant that cannot be applied to the module at root.
func (s Suite) validate(root string) error {
	var errs []error
	seenNames := map[string]bool{}
	for _, mutant := range s.Mutants {
		if mutant.Name == "" || seenNames[mutant.Name] {
			errs = append(errs, fmt.Errorf("mutant name %q is empty or not unique", mutant.Name))
		}
		seenNames[mutant.Name] = true
		if err := mutant.validate(root); err != nil {
			errs = append(errs, fmt.Errorf("apply mutant %q to %s: %w", mutant.Name, mutant.File, err))
		}
	}
	return errors.Join(errs...)
}

func (m Mutant) validate(root string) error {
	source, err := os.ReadFile(filepath.Join(root, m.File))
	if err != nil {
		return err
	}
	if count := strings.Count(string(source), m.Original); count != 1 {
		return fmt.Errorf("%q occurs %d times, expected once", m.Original, count)
	}
	if m.Original == m.Replacement {
		return errors.New("the replacement equals the original")
	}
	if m.isC() {
		_, err = readBPFCompilerFlags(root)
		return err
	}
	_, _, err = instrumentGoSource(string(source), []Mutant{m})
	return err
}

func (m Mutant) isC() bool { return filepath.Ext(m.File) != ".go" }

// mustFindModuleRoot returns the nearest directory at or above the working directory that contains go.mod.
func mustFindModuleRoot(t *testing.T) string {
	t.Helper()
	directory, err := os.Getwd()
	testutil.Must(t, err)
	for ; directory != filepath.Dir(directory); directory = filepath.Dir(directory) {
		if _, err := os.Stat(filepath.Join(directory, "go.mod")); err == nil {
			return directory
		}
	}
	t.Fatal("found no go.mod at or above the working directory")
	return ""
}
