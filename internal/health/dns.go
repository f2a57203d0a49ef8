package health

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/lbctl/lbctl/internal/spec"
)

// dnsRecordTypes has a key for each of [spec.RecordTypes].
var dnsRecordTypes = map[string]dnsmessage.Type{
	"a":     dnsmessage.TypeA,
	"aaaa":  dnsmessage.TypeAAAA,
	"cname": dnsmessage.TypeCNAME,
	"mx":    dnsmessage.TypeMX,
	"ns":    dnsmessage.TypeNS,
	"ptr":   dnsmessage.TypePTR,
	"soa":   dnsmessage.TypeSOA,
	"srv":   dnsmessage.TypeSRV,
	"txt":   dnsmessage.TypeTXT,
}

var dnsResponseCodeNames = map[dnsmessage.RCode]string{
	dnsmessage.RCodeFormatError:    "FORMERR",
	dnsmessage.RCodeServerFailure:  "SERVFAIL",
	dnsmessage.RCodeNameError:      "NXDOMAIN",
	dnsmessage.RCodeNotImplemented: "NOTIMP",
	dnsmessage.RCodeRefused:        "REFUSED",
}

// probeDNS sends the check's query over UDP, and succeeds if the response code is NOERROR.
func probeDNS(conn net.Conn, target Target) probeResult {
	check := target.Check
	queryID := uint16(rand.Uint32())
	query, err := buildDNSQuery(check, queryID)
	if err != nil {
		err = fmt.Errorf("build DNS query for %q: %w; change the check's query", check.Query, err)
		return probeResult{isInconclusive: true, err: err}
	}
	return exchangeDatagrams(conn, target, query, func(reply []byte) error {
		header, err := new(dnsmessage.Parser).Start(reply)
		if err != nil || !header.Response || header.ID != queryID {
			return fmt.Errorf("%s is not a response to the DNS query: "+
				"verify that the check type matches the server's protocol", quoteTruncated(string(reply)))
		}
		if header.RCode == dnsmessage.RCodeSuccess {
			return nil
		}
		codeName, ok := dnsResponseCodeNames[header.RCode]
		if !ok {
			codeName = fmt.Sprint(uint16(header.RCode))
		}
		return fmt.Errorf("DNS response code %s for %q (%s): see the server's log, "+
			"or set the check's query to a name that the server resolves", codeName, check.Query, check.Record)
	})
}

func buildDNSQuery(check spec.Health, queryID uint16) ([]byte, error) {
	name, err := dnsmessage.NewName(strings.TrimSuffix(check.Query, ".") + ".")
	if err != nil {
		return nil, err
	}
	query := dnsmessage.Message{
		ID:               queryID,
		RecursionDesired: true,
		Questions: []dnsmessage.Question{
			{Name: name, Type: dnsRecordTypes[check.Record], Class: dnsmessage.ClassINET},
		},
	}
	return query.Pack()
}
