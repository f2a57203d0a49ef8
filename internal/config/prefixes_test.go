package config_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/testutil"
)

func TestPrefixFileVariantsAreEquivalent(t *testing.T) {
	const plain = "10.0.0.0/8\n192.0.2.7\n2001:db8::/32\n"
	const expected = "[10.0.0.0/8 192.0.2.7/32 2001:db8::/32]"
	for _, text := range []string{
		plain,
		mustEncodeUTF16(t, plain, unicode.LittleEndian),
		"\ufeff# comment\r\n\r\n  10.0.0.0/8 ; comment\r\n\t192.0.2.7/32# comment\r\n\ufeff2001:DB8::/32",
		"; CR line endings\r10.1.2.3/8\r::ffff:192.0.2.7\r2001:db8::1/32\r",
		"\"10.0.0.0/8\",\n192.0.2.7,\u00a02001:db8::/32,\n",
	} {
		if actual, err := config.ReadPrefixes(strings.NewReader(text), "list"); fmt.Sprint(actual) != expected {
			t.Errorf("%q: got %s, %v; expected %s", text, actual, err, expected)
		}
	}
}

func TestInvalidPrefixFileReportsLineAndCause(t *testing.T) {
	for text, expected := range map[string]string{
		"# nothing\n":                      "list: the file has no prefix",
		"10.0.0.0/8\r\n\r\n10.0.0.0/33":    `list, line 3: "10.0.0.0/33" is not an IP address or a prefix`,
		"<html>\n":                         `list, line 1: "<html>" is not`,
		"10.0.0.1-10.0.0.9":                `list, line 1: "10.0.0.1-10.0.0.9" is not`,
		"fe80::1%eth0":                     `list, line 1: "fe80::1%eth0" is not`,
		strings.Repeat("::1\n", 1_000_001): "list, line 1000001: far over the limit of 100000",
	} {
		_, err := config.ReadPrefixes(strings.NewReader(text), "list")
		if err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("%.40q: got error %v, expected one starting with %q", text, err, expected)
		}
	}
}

func FuzzReadPrefixes(f *testing.F) {
	f.Add("\ufeff10.0.0.1/8 ; x\r\n::ffff:1.2.3.4/100,\"::ffff:0:0/90\"\r::1")
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := config.ReadPrefixes(strings.NewReader(text), "list")
		if err != nil {
			return
		}
		set, err := spec.NewPrefixes(slices.Clone(parsed))
		testutil.Must(t, err)
		members := slices.Collect(set.All())
		for _, prefix := range parsed {
			if !prefix.IsValid() || !slices.Contains(members, prefix) {
				t.Errorf("the parsed prefix %s is invalid, or missing from the set %s", prefix, members)
			}
		}
	})
}
