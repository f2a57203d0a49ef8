package health

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/lbctl/lbctl/internal/health/probe"
	"github.com/lbctl/lbctl/internal/spec"
)

// maxDatagramSize is the number of bytes of a UDP reply that a probe reads.
const maxDatagramSize = 1500

// probeUDP sends the check's payload, and succeeds if the reply contains the expected bytes.
func probeUDP(conn net.Conn, target Target) probeResult {
	// Package spec has validated both payloads.
	request, _ := spec.DecodePayload(target.Check.Send)
	expected, _ := spec.DecodePayload(target.Check.Expect)
	return exchangeDatagrams(conn, target, request, func(reply []byte) error {
		if !bytes.Contains(reply, expected) {
			return fmt.Errorf("the reply %s does not contain %s: see the server's log, or change the check's expect",
				quoteTruncated(string(reply)), quoteTruncated(target.Check.Expect))
		}
		return nil
	})
}

// exchangeDatagrams retransmits request until a reply arrives or conn is closed. The probe succeeds if validateReply
// returns nil for the reply.
func exchangeDatagrams(conn net.Conn, target Target, request []byte, validateReply func([]byte) error) probeResult {
	reply := make([]byte, maxDatagramSize)
	for retransmitCount := 0; ; retransmitCount++ {
		if _, err := conn.Write(request); err != nil {
			return classifyConnectError(target, err)
		}
		// This fails only if conn is closed, which Read reports too.
		_ = conn.SetReadDeadline(time.Now().Add(probe.GetRetransmitTimeout(retransmitCount)))
		size, err := conn.Read(reply)
		if err == nil {
			return probeResult{err: validateReply(reply[:size])}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return classifyConnectError(target, err)
		}
	}
}
