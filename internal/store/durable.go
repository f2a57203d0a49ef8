//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const (
	fileMode      = 0o600
	directoryMode = 0o700
)

// replaceFile atomically and durably writes data to path, or removes path if data is nil.
// If the fsync of the directory fails, it restores the previous contents.
func (s *Store) replaceFile(path string, data []byte) error {
	previous, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := writeOrRemoveFile(path, data); err != nil {
		return err
	}
	syncErr := s.syncDir(filepath.Dir(path))
	if syncErr == nil {
		return nil
	}
	rollbackErr := writeOrRemoveFile(path, previous)
	if rollbackErr == nil {
		rollbackErr = s.syncDir(filepath.Dir(path))
	}
	if rollbackErr != nil {
		return fmt.Errorf("%w; the rollback failed too, so the change may take effect after a restart", syncErr)
	}
	return syncErr
}

// writeOrRemoveFile renames a synced temporary file with data to path, or removes path if data is nil.
func writeOrRemoveFile(path string, data []byte) error {
	if data == nil {
		return removeIfExists(path)
	}
	return renameio.WriteFile(path, data, fileMode, renameio.WithTempDir(filepath.Dir(path)))
}

// removeTemporaryFiles removes from directory the temporary files that a crash during
// [writeOrRemoveFile] left, for each target file name that matches one of patterns.
func removeTemporaryFiles(directory string, patterns ...string) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(directory), "."+pattern+"[0-9]*")
		for _, name := range names {
			os.Remove(filepath.Join(directory, name))
		}
	}
}

// createDirectory durably creates path, unless it exists. Its parent must exist.
func (s *Store) createDirectory(path string) error {
	if err := os.Mkdir(path, directoryMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return s.syncDir(filepath.Dir(path))
}

func removeIfExists(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// syncPath calls fsync on a file or a directory.
func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
