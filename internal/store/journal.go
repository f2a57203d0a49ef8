//go:build linux

package store

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/spec"
)

// maxIndividualSyncs is the maximum number of files for which a checkpoint calls fsync on each file. With more
// files it calls syncfs once, which is faster but also waits for other processes' writes.
const maxIndividualSyncs = 32

// A journal holds a change of several services in one file, which makes the change atomic.
// While the journal exists it overrides the files of those services. A checkpoint copies the journal's services to
// their files. It can therefore overwrite them in place and in the background, and is repeated after a crash.
type journal struct {
	Version int             `json:"version"`
	Remove  []spec.Address  `json:"remove"`
	Put     []storedService `json:"put"`

	// isApplied is set once the service files durably contain the change.
	isApplied bool
}

func (s *Store) getJournalPath() string { return filepath.Join(s.stateDir, journalFileName) }

func (s *Store) writeJournal(put []spec.Service, remove []spec.Address) error {
	change := &journal{Version: formatVersion, Remove: slices.Clone(remove)}
	for _, service := range put {
		change.Put = append(change.Put, newStoredService(service))
	}
	data, err := json.Marshal(change, encodeOptions)
	if err != nil {
		return err
	}
	if err := s.replaceFile(s.getJournalPath(), data); err != nil {
		return err
	}
	s.startCheckpoint(change)
	return nil
}

// recoverJournal starts the checkpoint of the journal that a previous process left, if there is one.
func (s *Store) recoverJournal() error {
	change := new(journal)
	err := decodeFile(s.getJournalPath(), change)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = s.loadJournalServices(change)
	}
	if err != nil {
		return fmt.Errorf(
			"stored spec %s: %w (restore the directory; or move the file away, and repeat the last apply)",
			s.getJournalPath(), err)
	}
	s.startCheckpoint(change)
	return nil
}

// loadJournalServices reads the prefix files of each service in change, and validates the service.
func (s *Store) loadJournalServices(change *journal) error {
	for i := range change.Put {
		if err := s.readPrefixFiles(&change.Put[i]); err != nil {
			return err
		}
		if err := change.Put[i].Validate(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) startCheckpoint(change *journal) {
	s.pendingJournal = change
	s.checkpointer.Go(func() {
		if err := s.checkpoint(); err != nil {
			slog.Warn("the last change is durable in the journal, but no further change can be stored until "+
				"its checkpoint succeeds", "error", s.wrapWriteError(err))
		}
	})
}

// checkpoint applies the pending journal to the service files, and then removes the journal.
func (s *Store) checkpoint() error {
	if s.pendingJournal == nil {
		return nil
	}
	// A retry must not overwrite the files again: the journal file may already be removed,
	// and nothing could then repair a partly written file.
	if !s.pendingJournal.isApplied {
		if err := s.applyJournal(s.pendingJournal); err != nil {
			return err
		}
		s.pendingJournal.isApplied = true
	}
	if err := removeIfExists(s.getJournalPath()); err != nil {
		return err
	}
	if err := s.syncDir(s.stateDir); err != nil {
		return err
	}
	s.pendingJournal = nil
	return nil
}

// applyJournal durably removes the service files of change.Remove, and overwrites those of change.Put.
func (s *Store) applyJournal(change *journal) error {
	// syncfs reports only the write errors that occur after its descriptor was opened.
	directory, err := os.Open(s.servicesDir)
	if err != nil {
		return err
	}
	defer directory.Close()
	for _, address := range change.Remove {
		if err := removeIfExists(s.getServicePath(address)); err != nil {
			return err
		}
	}
	for _, service := range change.Put {
		data, err := encodeServiceFile(service)
		if err != nil {
			return err
		}
		if err := os.WriteFile(s.getServicePath(service.Address), data, fileMode); err != nil {
			return err
		}
	}
	if len(change.Put) > maxIndividualSyncs {
		return os.NewSyscallError("syncfs", unix.Syncfs(int(directory.Fd())))
	}
	for _, service := range change.Put {
		if err := syncPath(s.getServicePath(service.Address)); err != nil {
			return err
		}
	}
	return s.syncDir(s.servicesDir)
}
