//go:build linux

package store

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/internal/spec"
)

// Load reads every stored service. It returns an error if any service is unreadable or invalid,
// because a partial result would cause the daemon to remove that service from the data plane.
func (s *Store) Load() (*spec.Spec, error) {
	s.checkpointer.Wait()
	paths, err := s.listServiceFiles()
	if err != nil {
		return nil, fmt.Errorf("read the stored spec: %w", err)
	}
	services, err := s.readServiceFiles(paths)
	if err != nil {
		return nil, err
	}
	loaded := spec.New()
	for i, service := range services {
		if err := loaded.ValidatePut(service); err != nil {
			return nil, newInvalidFileError(paths[i], err)
		}
		if expectedPath := s.getServicePath(service.Address); paths[i] != expectedPath {
			err := fmt.Errorf("service %s belongs in %s", service.Address, expectedPath)
			return nil, newInvalidFileError(paths[i], err)
		}
		loaded.Put(service)
	}
	if s.pendingJournal != nil {
		for _, stored := range s.pendingJournal.Put {
			if err := loaded.ValidatePut(stored.Service); err != nil {
				return nil, newInvalidFileError(s.getJournalPath(), err)
			}
			loaded.Put(stored.Service)
		}
	}
	return loaded, nil
}

// listServiceFiles returns the paths of the service files, except those that the pending journal
// overrides. That journal holds a committed change that the files may not contain yet.
func (s *Store) listServiceFiles() ([]string, error) {
	entries, err := os.ReadDir(s.servicesDir)
	if err != nil && (s.IsInitialized() || s.pendingJournal != nil) {
		return nil, err
	}
	overridden := map[string]bool{}
	if s.pendingJournal != nil {
		for _, address := range s.pendingJournal.Remove {
			overridden[s.getServicePath(address)] = true
		}
		for _, service := range s.pendingJournal.Put {
			overridden[s.getServicePath(service.Address)] = true
		}
	}
	var paths []string
	for _, entry := range entries {
		path := filepath.Join(s.servicesDir, entry.Name())
		if !strings.HasPrefix(entry.Name(), ".") && filepath.Ext(path) == ".json" && !overridden[path] {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// readServiceFiles decodes the files in parallel, and returns the services in the order of paths.
func (s *Store) readServiceFiles(paths []string) ([]spec.Service, error) {
	services := make([]spec.Service, len(paths))
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, path := range paths {
		readers.Go(func() error {
			var file serviceFile
			if err := decodeFile(path, &file); err != nil {
				return newInvalidFileError(path, err)
			}
			if err := s.readPrefixFiles(&file.Service); err != nil {
				return newInvalidFileError(path, err)
			}
			services[i] = file.Service.Service
			return nil
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	return services, nil
}

func newInvalidFileError(path string, cause error) error {
	return fmt.Errorf("stored spec %s: %w (restore the file, or move it away to delete that service)", path, cause)
}
