//go:build linux

package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/lbctl/lbctl/internal/spec"
)

// getPrefixDir returns the directory of a service's prefix files. Each file holds one allow or
// deny list with one prefix per line, and is named after the digest of that list.
func (s *Store) getPrefixDir(address spec.Address) string {
	return filepath.Join(s.stateDir, "prefixes", formatBaseName(address))
}

// writePrefixFiles durably writes each non-empty list of service that has no file yet.
func (s *Store) writePrefixFiles(service spec.Service) error {
	directory := s.getPrefixDir(service.Address)
	for _, list := range []spec.Prefixes{service.Allow, service.Deny} {
		if list.Len() == 0 {
			continue
		}
		path := filepath.Join(directory, list.Digest())
		if _, err := os.Stat(path); err == nil {
			continue
		}
		if err := s.createDirectory(filepath.Dir(directory)); err != nil {
			return err
		}
		if err := s.createDirectory(directory); err != nil {
			return err
		}
		if err := s.replaceFile(path, encodePrefixFile(list)); err != nil {
			return err
		}
	}
	return nil
}

func encodePrefixFile(list spec.Prefixes) []byte {
	var text []byte
	for prefix := range list.All() {
		text = append(prefix.AppendTo(text), '\n')
	}
	return text
}

// readPrefixFiles sets the allow and deny lists of service from the files that its digests name.
func (s *Store) readPrefixFiles(service *storedService) (err error) {
	service.Allow, err = s.readPrefixFile(service.Address, service.AllowDigest)
	if err != nil {
		return err
	}
	service.Deny, err = s.readPrefixFile(service.Address, service.DenyDigest)
	return err
}

func (s *Store) readPrefixFile(address spec.Address, digest string) (spec.Prefixes, error) {
	if digest == "" {
		return spec.Prefixes{}, nil
	}
	path := filepath.Join(s.getPrefixDir(address), digest)
	text, err := os.ReadFile(path)
	if err != nil {
		return spec.Prefixes{}, err
	}
	list, err := spec.ParsePrefixes(strings.Fields(string(text))...)
	if err != nil || list.Digest() != digest {
		return spec.Prefixes{}, fmt.Errorf("%s is truncated or was edited: the contents do not match the digest", path)
	}
	return list, nil
}

// prunePrefixFiles removes the prefix files that are unreferenced after a commit that stored the services in put
// and deleted those at the addresses in remove. It ignores errors, because an unreferenced file is never read.
func (s *Store) prunePrefixFiles(put []spec.Service, remove []spec.Address) {
	filters := map[spec.Address]spec.Filter{}
	for _, address := range remove {
		filters[address] = spec.Filter{}
	}
	for _, service := range put {
		filters[service.Address] = service.Filter
	}
	for address, filter := range filters {
		directory := s.getPrefixDir(address)
		entries, _ := os.ReadDir(directory)
		for _, entry := range entries {
			if entry.Name() != filter.Allow.Digest() && entry.Name() != filter.Deny.Digest() {
				os.Remove(filepath.Join(directory, entry.Name()))
			}
		}
		if len(entries) > 0 {
			os.Remove(directory) // This succeeds only if the directory is empty.
		}
	}
}
