package pcapng

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"
	"time"
)

func TestWriterEncodesBlocks(t *testing.T) {
	const (
		sectionHeader = "0a0d0d0a 1c000000 4d3c2b1a 01000000 ffffffff ffffffff 1c000000"
		// The link type is Ethernet, and the only option is the name "eth0".
		interfaceDescription = "01000000 20000000 01000000 00000000 02000400 65746830 00000000 20000000"
		// The interface ID is 0, the timestamp is 0x100000002, 3 of 60 bytes are captured, and the comment is "ok".
		enhancedPacket = "06000000 30000000 00000000 01000000 02000000 03000000 3c000000 aabbcc00" +
			"01000200 6f6b0000 00000000 30000000"
	)
	var output bytes.Buffer
	writer, err := NewWriter(&output)
	if err != nil {
		t.Fatal(err)
	}
	packet := Packet{
		Time:      time.UnixMicro(0x100000002),
		Interface: "eth0",
		Frame:     []byte{0xaa, 0xbb, 0xcc},
		Length:    60,
		Comment:   "ok",
	}
	for range 2 {
		if err := writer.WritePacket(packet); err != nil {
			t.Fatal(err)
		}
	}
	expected := strings.ReplaceAll(sectionHeader+interfaceDescription+enhancedPacket+enhancedPacket, " ", "")
	if actual := hex.EncodeToString(output.Bytes()); actual != expected {
		t.Errorf("output =\n%s\nexpected\n%s", actual, expected)
	}
}
