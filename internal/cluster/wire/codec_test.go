//go:build linux

package wire

import (
	"bytes"
	"encoding/gob"
	"errors"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/testutil"
)

// A futureMessage is a message of a hypothetical later protocol version, which adds a field and a message kind.
type futureMessage struct {
	Node      *futureNodeInfo
	AddedKind []string
	Synced    bool
}

type futureNodeInfo struct {
	Version          string
	AddedField       int
	ProtocolVersion  uint32
	MinReaderVersion uint32
}

// newFutureStreamDecoder returns a decoder for a version 3 stream that requires minReaderVersion.
func newFutureStreamDecoder(t *testing.T, minReaderVersion uint32) *Decoder {
	t.Helper()
	info := futureNodeInfo{Version: "9.0.0", AddedField: 7, ProtocolVersion: 3, MinReaderVersion: minReaderVersion}
	var stream bytes.Buffer
	encoder := gob.NewEncoder(&stream)
	for _, message := range []futureMessage{
		{Node: &info},
		{AddedKind: []string{"value"}},
		{Synced: true},
	} {
		testutil.Must(t, encoder.Encode(message))
	}
	return NewDecoder(&stream)
}

func TestDecoderSkipsAdditionsOfCompatibleLaterVersion(t *testing.T) {
	decoder := newFutureStreamDecoder(t, ProtocolVersion)
	for i, expected := range []Message{{NodeInfo: &NodeInfo{Release: "9.0.0"}}, {}, {SyncComplete: true}} {
		actual, err := decoder.Decode()
		testutil.Must(t, err)
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("message %d is %+v, expected %+v", i, actual, expected)
		}
	}
}

func TestDecoderRejectsIncompatibleLaterVersion(t *testing.T) {
	_, err := newFutureStreamDecoder(t, ProtocolVersion+1).Decode()
	expected := UnsupportedVersionError{Release: "9.0.0", SenderVersion: 3, MinReaderVersion: ProtocolVersion + 1}
	if actual, ok := errors.AsType[*UnsupportedVersionError](err); !ok || *actual != expected {
		t.Errorf("Decode returned %v, expected %v", err, &expected)
	}
}

// A flow's phase is its connection state. Synced is the phase of an established flow whose latest packet went through
// another node.
func TestUnknownFlowPhaseDecodesAsSynced(t *testing.T) {
	if actual := decodeV1Phase(200); actual != flowtable.Synced {
		t.Errorf("phase 200 decoded as %v, expected %v", actual, flowtable.Synced)
	}
}

func TestDecoderRejectsTruncatedStreams(t *testing.T) {
	stream := mustReadGoldenFile(t, "advertisement")
	for length := range stream {
		if _, err := NewDecoder(bytes.NewReader(stream[:length])).Decode(); err == nil {
			t.Errorf("Decode accepted the first %d of %d bytes", length, len(stream))
		}
	}
}

// FuzzDecoder checks that no input makes the decoder panic, and that every decoded message survives a round trip.
func FuzzDecoder(f *testing.F) {
	for name := range goldenMessages {
		f.Add(mustReadGoldenFile(f, name))
	}
	f.Add(mustEncode(f, slices.Collect(maps.Values(goldenMessages))...))
	f.Fuzz(func(t *testing.T, stream []byte) {
		decoder := NewDecoder(bytes.NewReader(stream))
		for {
			expected, err := decoder.Decode()
			if err != nil {
				return
			}
			actual, err := NewDecoder(bytes.NewReader(mustEncode(t, expected))).Decode()
			testutil.Must(t, err)
			if !reflect.DeepEqual(actual, expected) {
				t.Fatalf("a round trip changed %+v to %+v", expected, actual)
			}
		}
	})
}
