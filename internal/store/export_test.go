//go:build linux

package store

// SetBeforeSyncHook makes s call hook before each fsync of a directory. If hook returns an
// error, the fsync fails with that error.
func (s *Store) SetBeforeSyncHook(hook func() error) {
	s.checkpointer.Wait()
	s.syncDir = func(path string) error {
		if err := hook(); err != nil {
			return err
		}
		return syncPath(path)
	}
}
