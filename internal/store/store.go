//go:build linux

// Package store persists the spec, which is the configuration of all services, in a state directory:
//
//	services/VIP_PORTS_PROTOCOL.json     one service
//	prefixes/VIP_PORTS_PROTOCOL/DIGEST   one allow or deny list of that service
//	journal.json                         a change of several services, until a checkpoint copies it to their files
//	drained                              exists while this load balancer is out of service
//
// Each service has its own file, so the cost of a commit does not depend on the other services.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/lbctl/lbctl/internal/dirlock"
	"github.com/lbctl/lbctl/internal/spec"
)

const (
	journalFileName = "journal.json"
	drainedFileName = "drained"
)

// ErrWriteFailed matches every error from [Store.Commit] and [Store.SetNodeDrained]. Those
// errors also wrap their cause, such as ENOSPC.
var ErrWriteFailed = errors.New("store the change")

// A Store is a state directory that this process has locked. It is not safe for concurrent use.
type Store struct {
	lock     *os.File
	stateDir string
	// servicesDir is created by the first commit.
	servicesDir string
	// syncDir calls fsync on a directory.
	syncDir func(path string) error

	// pendingJournal is the journal that has not been checkpointed, or nil. The background checkpoint goroutine
	// modifies it, so call checkpointer.Wait before accessing it.
	pendingJournal *journal
	checkpointer   sync.WaitGroup
}

// Open locks stateDir, which it creates if necessary, and recovers from an interrupted commit.
func Open(stateDir string) (*Store, error) {
	lock, err := dirlock.Acquire(stateDir)
	if err != nil {
		return nil, fmt.Errorf("state directory: %w", err)
	}
	s := &Store{lock: lock, stateDir: stateDir, servicesDir: filepath.Join(stateDir, "services"), syncDir: syncPath}
	removeTemporaryFiles(s.stateDir, journalFileName, drainedFileName)
	removeTemporaryFiles(s.servicesDir, "*.json")
	if err := s.recoverJournal(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return s, nil
}

// Close waits for the background checkpoint and releases the lock.
func (s *Store) Close() error {
	s.checkpointer.Wait()
	return s.lock.Close()
}

// IsInitialized reports whether a service has ever been committed to the state directory.
func (s *Store) IsInitialized() bool {
	_, err := os.Stat(s.servicesDir)
	return !errors.Is(err, fs.ErrNotExist)
}

// Commit deletes the services at the addresses in remove, and then adds or replaces those in put.
// The change is atomic and durable. If Commit returns an error, the stored spec is unchanged.
func (s *Store) Commit(put []spec.Service, remove []spec.Address) error {
	if len(put)+len(remove) == 0 {
		return nil
	}
	// A journal from an earlier commit would override the files of this commit, so it is checkpointed first.
	s.checkpointer.Wait()
	if err := s.checkpoint(); err != nil {
		return s.wrapWriteError(err)
	}
	write := s.writeChange
	if !s.IsInitialized() {
		write = s.writeFirstChange
	}
	if err := write(put, remove); err != nil {
		return s.wrapWriteError(err)
	}
	s.prunePrefixFiles(put, remove)
	return nil
}

// writeFirstChange creates servicesDir and then calls writeChange. After a failure it removes the
// directory, so that the store does not count as initialized.
func (s *Store) writeFirstChange(put []spec.Service, remove []spec.Address) (err error) {
	defer func() {
		if err != nil {
			os.Remove(s.servicesDir)
		}
	}()
	if err := s.createDirectory(s.servicesDir); err != nil {
		return err
	}
	// Open may have created stateDir, so its parent needs an fsync too.
	if err := s.syncDir(filepath.Dir(s.stateDir)); err != nil {
		return err
	}
	return s.writeChange(put, remove)
}

func (s *Store) writeChange(put []spec.Service, remove []spec.Address) error {
	// The prefix files must be durable before a service file refers to them.
	for _, service := range put {
		if err := s.writePrefixFiles(service); err != nil {
			return err
		}
	}
	switch {
	case len(put)+len(remove) > 1:
		return s.writeJournal(put, remove)
	case len(remove) == 1:
		return s.replaceFile(s.getServicePath(remove[0]), nil)
	}
	data, err := encodeServiceFile(newStoredService(put[0]))
	if err != nil {
		return err
	}
	return s.replaceFile(s.getServicePath(put[0].Address), data)
}

// IsNodeDrained reports whether this node has been taken out of service.
func (s *Store) IsNodeDrained() (bool, error) {
	_, err := os.Stat(filepath.Join(s.stateDir, drainedFileName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// SetNodeDrained durably stores the value that [Store.IsNodeDrained] returns.
func (s *Store) SetNodeDrained(drained bool) error {
	var contents []byte
	if drained {
		contents = []byte{} // An empty file can be created on a full disk.
	}
	if err := s.replaceFile(filepath.Join(s.stateDir, drainedFileName), contents); err != nil {
		return s.wrapWriteError(err)
	}
	return nil
}

func (s *Store) wrapWriteError(cause error) error {
	return fmt.Errorf("%w: %w; check the space and permissions of %s", ErrWriteFailed, cause, s.stateDir)
}

func (s *Store) getServicePath(address spec.Address) string {
	return filepath.Join(s.servicesDir, formatBaseName(address)+".json")
}

// formatBaseName returns address in the form VIP_PORTS_PROTOCOL.
func formatBaseName(address spec.Address) string {
	ports := strings.Replace(address.Ports.String(), "*", "all", 1)
	return fmt.Sprintf("%s_%s_%s", address.VIP, ports, address.Protocol)
}
