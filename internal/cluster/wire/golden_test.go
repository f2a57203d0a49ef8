//go:build linux

package wire

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/flowtable"
	"github.com/lbctl/lbctl/internal/dataplane/conntrack"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

var (
	ipv4Service = spec.Address{
		VIP: netip.MustParseAddr("203.0.113.1"), Ports: spec.Ports{First: 8000, Last: 8099}, Protocol: spec.TCP,
	}
	ipv6Service = spec.Address{
		VIP: netip.MustParseAddr("2001:db8::1"), Ports: spec.Ports{First: 53, Last: 53}, Protocol: spec.UDP,
	}
	backendA   = spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.1"), Port: 8080}
	backendB   = spec.Endpoint{Addr: netip.MustParseAddr("192.0.2.2")}
	backendC   = spec.Endpoint{Addr: netip.MustParseAddr("2001:db8:1::3")}
	ipv4Client = netip.MustParseAddrPort("198.51.100.7:40000")
	ipv6Client = netip.MustParseAddrPort("[2001:db8:2::7]:40001")
)

// goldenMessages maps the name of each file in testdata/v1 to its content. Each file is a stream of one message that
// the code of release 0.1.0 (commit efd0734) encoded from its own types. The files must never change.
var goldenMessages = map[string]Message{
	"node_info": {NodeInfo: &NodeInfo{Release: "0.1.0", Drained: true}},
	"advertisement": {Advertisement: &Advertisement{
		Service: ipv4Service, Hash: spec.Jump, SlotCount: 251, Affinity: spec.ByQUIC,
		Backends: []Backend{
			{
				Config:  spec.Backend{Address: backendA, Weight: 3, Bucket: 2, ServerID: "0a0b"},
				Serving: true, SlowStartPercent: 35,
			},
			{Config: spec.Backend{Address: backendB, Weight: 1, Drain: true, Bucket: 1}, Cut: true},
			{Config: spec.Backend{Address: backendC, Weight: 65535, Backup: true, Bucket: 4}},
		},
		Fingerprint: 0xfedcba9876543210,
		Adoptions: []plan.AdoptionGroup{
			{PreviousOwner: backendB, Unexpired: true, Slots: []uint32{0, 7, 250}},
			{PreviousOwner: backendA, Slots: []uint32{9}},
		},
		IsAuthoritative: true,
		CreationTime:    1700000000123456789,
	}},
	"removed_service": {RemovedService: &ipv6Service},
	"flow_events": {Flows: &FlowBatch{Service: ipv4Service, IsAuthoritative: true, Flows: []conntrack.Flow{
		{Client: ipv4Client, Port: 8001, Backend: backendB, Phase: flowtable.Open, SecondsLeft: 900},
		{Client: ipv4Client, Port: 8002, Backend: backendB, Phase: flowtable.Closed, SecondsLeft: 10},
		{Client: ipv4Client, Port: 8003, Backend: backendB, Phase: flowtable.HalfOpen, SecondsLeft: 30},
		{
			Client: ipv4Client, Port: 8004, Backend: backendA, Phase: flowtable.Open, SecondsLeft: 57600,
			SNATSource: netip.MustParseAddrPort("192.0.2.100:61000"), BackendPort: 8080,
		},
	}}},
	"flow_scan": {Flows: &FlowBatch{Service: ipv6Service, Flows: []conntrack.Flow{
		{Client: ipv6Client, Port: 53, Backend: backendC, Phase: flowtable.Synced, SecondsLeft: 120},
		{Client: ipv6Client, Port: 53, Backend: backendC, Phase: flowtable.OnePacket, SecondsLeft: 5},
	}}},
	"active_backends": {ActiveBackends: []spec.BackendKey{
		{Service: ipv4Service, Backend: backendA},
		{Service: ipv6Service, Backend: backendC},
	}},
	"sync_complete": {SyncComplete: true},
	// Release 0.1.0 lacks this message kind, so its file comes from the first encoder that supported it.
	"completed_syncs": {CompletedSyncs: []CompletedSync{{Service: ipv4Service, CreationTime: 1700000000123456789}}},
}

// unreleasedFields lists the serialized fields that release 0.1.0 does not have, and that no golden file contains.
var unreleasedFields = []string{"v1NodeInfo.MinReaderVersion", "v1NodeInfo.ProtocolVersion"}

func mustReadGoldenFile(t testing.TB, name string) []byte {
	t.Helper()
	stream, err := os.ReadFile(filepath.Join("testdata", "v1", name+".gob"))
	testutil.Must(t, err)
	return stream
}

func mustEncode(t testing.TB, messages ...Message) []byte {
	t.Helper()
	var stream bytes.Buffer
	encoder := NewEncoder(&stream)
	for _, message := range messages {
		testutil.Must(t, encoder.Encode(message))
	}
	return stream.Bytes()
}

// mustDecodeSerialized returns the first message of stream without converting it.
func mustDecodeSerialized(t *testing.T, stream []byte) v1Message {
	t.Helper()
	var serialized v1Message
	testutil.Must(t, gob.NewDecoder(bytes.NewReader(stream)).Decode(&serialized))
	return serialized
}

// A renamed field fails this test, because the field then decodes as zero.
func TestDecoderReadsReleasedStreams(t *testing.T) {
	for name, expected := range goldenMessages {
		t.Run(name, func(t *testing.T) {
			decoder := NewDecoder(bytes.NewReader(mustReadGoldenFile(t, name)))
			actual, err := decoder.Decode()
			testutil.Must(t, err)
			if !reflect.DeepEqual(actual, expected) {
				t.Errorf("decoded %+v, expected %+v", encodeV1Message(actual), encodeV1Message(expected))
			}
			if _, err := decoder.Decode(); !errors.Is(err, io.EOF) {
				t.Errorf("Decode at the end of the stream returned %v, expected io.EOF", err)
			}
		})
	}
}

// The streams are compared field by field, because their bytes also contain Go type names, which gob ignores.
func TestEncoderWritesReleasedFieldsAndValues(t *testing.T) {
	for name, message := range goldenMessages {
		t.Run(name, func(t *testing.T) {
			expected := mustDecodeSerialized(t, mustReadGoldenFile(t, name))
			if expected.Node != nil {
				expected.Node.ProtocolVersion = 1
				expected.Node.MinReaderVersion = 1
			}
			actual := mustDecodeSerialized(t, mustEncode(t, message))
			if !reflect.DeepEqual(actual, expected) {
				t.Errorf("encoded %+v, expected %+v", actual, expected)
			}
		})
	}
}

// The golden files protect only the fields that are nonzero in at least one of them.
func TestGoldenFilesCoverEverySerializedField(t *testing.T) {
	isCovered := map[string]bool{}
	for name := range goldenMessages {
		serialized := mustDecodeSerialized(t, mustReadGoldenFile(t, name))
		recordNonzeroFields(reflect.ValueOf(serialized), isCovered)
	}
	maps.DeleteFunc(isCovered, func(_ string, covered bool) bool { return covered })
	if actual := slices.Sorted(maps.Keys(isCovered)); !slices.Equal(actual, unreleasedFields) {
		t.Errorf("the fields %v are zero in every golden file, expected only %v", actual, unreleasedFields)
	}
}

// recordNonzeroFields adds each field that is reachable from value to isCovered, as true if the field is nonzero.
func recordNonzeroFields(value reflect.Value, isCovered map[string]bool) {
	switch {
	case value.Kind() == reflect.Pointer && !value.IsNil():
		recordNonzeroFields(value.Elem(), isCovered)
	case value.Kind() == reflect.Slice:
		for _, element := range value.Seq2() {
			recordNonzeroFields(element, isCovered)
		}
	case value.Kind() == reflect.Struct && value.Type().PkgPath() != "net/netip":
		for field, fieldValue := range value.Fields() {
			name := value.Type().Name() + "." + field.Name
			isCovered[name] = isCovered[name] || !fieldValue.IsZero()
			recordNonzeroFields(fieldValue, isCovered)
		}
	}
}

func TestSerializedTypesDependOnNoOtherPackage(t *testing.T) {
	root := reflect.TypeFor[v1Message]()
	for pending := []reflect.Type{root}; len(pending) > 0; pending = pending[1:] {
		switch current := pending[0]; {
		case current.PkgPath() == "net/netip":
		case current.PkgPath() != "" && current.PkgPath() != root.PkgPath():
			t.Errorf("the serialized form contains %v, which another package defines", current)
		case reflect.PointerTo(current).NumMethod() > 0:
			t.Errorf("%v has methods, which can replace its gob encoding", current)
		case current.Kind() == reflect.Pointer || current.Kind() == reflect.Slice:
			pending = append(pending, current.Elem())
		case current.Kind() == reflect.Struct:
			for field := range current.Fields() {
				if field.Anonymous {
					t.Errorf("%v embeds %v, whose type name gob would send as a field name", current, field.Type)
				}
				pending = append(pending, field.Type)
			}
		}
	}
}
