package analysis

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/lbctl/lbctl/consistent"
)

const (
	keysPerProgressReport = 10_000
	// maxSampleKeys limits the keys that are looked up again after each change to the node list.
	maxSampleKeys = 200_000
	// maxBenchmarkKeys and maxBenchmarkBytes limit the keys whose text is stored to measure the lookup time.
	maxBenchmarkKeys  = 1 << 16
	maxBenchmarkBytes = 16 << 20
)

// A KeySource calls visit for each key, and stops at the first error. A key is valid only until visit returns.
type KeySource func(visit func(key []byte) error) error

// GenerateKeys returns a source of count keys: key-1, key-2 and so on.
func GenerateKeys(count int) KeySource {
	return func(visit func(key []byte) error) error {
		// The spare capacity lets every key reuse one buffer.
		prefix := append(make([]byte, 0, 32), "key-"...)
		for i := range count {
			if err := visit(strconv.AppendInt(prefix, int64(i+1), 10)); err != nil {
				return err
			}
		}
		return nil
	}
}

// visitAll calls visit for each key, and returns the number of keys. An empty source is an error.
func (source KeySource) visitAll(reportProgress ProgressFunc, visit func(key []byte)) (int, error) {
	keyCount := 0
	err := source(func(key []byte) error {
		keyCount++
		if keyCount%keysPerProgressReport == 0 {
			reportProgress(fmt.Sprintf("%d keys processed", keyCount))
		}
		visit(key)
		return nil
	})
	if err != nil {
		return 0, err
	}
	if keyCount == 0 {
		return 0, errors.New("the input has no keys; expected one key per line")
	}
	return keyCount, nil
}

// A keySampler selects the first maxSampleKeys distinct keys of a stream.
type keySampler struct {
	// hashes holds the hash of each selected key.
	hashes map[consistent.Key]struct{}
	// benchmarkKeys holds the text of the first selected keys, as slices of benchmarkBuffer.
	benchmarkKeys   [][]byte
	benchmarkBuffer []byte
}

func newKeySampler() *keySampler { return &keySampler{hashes: map[consistent.Key]struct{}{}} }

// addKey adds key to the sample, unless the sample is full or already contains key.
func (s *keySampler) addKey(key []byte) (isAdded bool) {
	previousCount := len(s.hashes)
	if previousCount == maxSampleKeys {
		return false
	}
	s.hashes[consistent.Bytes(key)] = struct{}{}
	if len(s.hashes) == previousCount {
		return false
	}
	if len(s.benchmarkKeys) < maxBenchmarkKeys && len(s.benchmarkBuffer) < maxBenchmarkBytes {
		offset := len(s.benchmarkBuffer)
		s.benchmarkBuffer = append(s.benchmarkBuffer, key...)
		s.benchmarkKeys = append(s.benchmarkKeys, s.benchmarkBuffer[offset:])
	}
	return true
}
