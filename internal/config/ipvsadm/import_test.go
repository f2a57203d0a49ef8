package ipvsadm_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/config/ipvsadm"
	"github.com/lbctl/lbctl/internal/testutil"
)

// mustReadTestdata returns a file from testdata. The comment in testdata/rules.sh describes how the
// files were generated.
func mustReadTestdata(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	testutil.Must(t, err)
	return string(data)
}

// importAsYAML returns the services file for rules. It fails the test if that file is invalid.
func importAsYAML(t *testing.T, rules string) (servicesYAML string, notes []ipvsadm.Note, importErr error) {
	t.Helper()
	services, notes, importErr := ipvsadm.Import(strings.NewReader(rules), "rules")
	var output bytes.Buffer
	testutil.Must(t, config.WriteYAML(&output, services))
	if _, err := config.ReadServices(bytes.NewReader(output.Bytes()), "imported"); err != nil {
		t.Fatalf("%v\nin:\n%s", err, &output)
	}
	return output.String(), notes, importErr
}

func TestImportOfRealIPVSADMOutput(t *testing.T) {
	saved := mustReadTestdata(t, "saved.txt")
	expected := mustReadTestdata(t, "services.yaml")
	crlf := strings.ReplaceAll(saved, "\n", " \r\n\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	testutil.Must(t, err)
	useLongOptions := strings.NewReplacer("-A ", "--add-service ", " -t ", "\t--tcp-service  ", " mh ", " MH ")
	for name, rules := range map[string]string{
		"ipvsadm-save":          saved,
		"shell script":          mustReadTestdata(t, "rules.sh"),
		"byte-order mark, CRLF": "\ufeff" + crlf,
		"CR":                    strings.ReplaceAll(saved, "\n", "\r"),
		"UTF-16":                utf16,
		"--clear, long options": "-C\n" + useLongOptions.Replace(saved),
	} {
		if actual, _, err := importAsYAML(t, rules); actual != expected || err != nil {
			t.Errorf("%s: got error %v and\n%sexpected\n%s", name, err, actual, expected)
		}
	}
}

// A note reports a part of an IPVS rule that has no exact equivalent in lbctl.
func TestNotesReportEveryDifference(t *testing.T) {
	rules := mustReadTestdata(t, "saved.txt") +
		"-A -u 203.0.113.8:5060 -s fo -p --pe sip\n" +
		"-a -u 203.0.113.8:5060 -r 192.0.2.1 -x 1000\n" +
		"-a -u 203.0.113.8:5060 -r 192.0.2.1\n"
	_, notes, err := importAsYAML(t, rules)
	testutil.Must(t, err)
	// Each line maps to one keyword for each of its notes, in order.
	for line, keywords := range map[int][]string{
		1:  nil,
		2:  nil,
		5:  {"wlc", "netmask", "persistence"},
		8:  {"port 0", "wrr", "persistence", "scaled"},
		12: nil,
		13: {"5555", "checksum"},
		15: {"127.0.0.1"},
		16: {"one mode"},
		19: {"gre"},
		20: {"lc"},
		21: nil,
		24: {"only TCP and UDP"},
		28: {"rr", "one-packet", "weights"},
		31: {"firewall"},
		33: {"--ipv6"},
		35: {"backup", "sip", "persistence"},
		36: {"thresholds"},
		37: {"already"},
	} {
		var texts []string
		for _, note := range notes {
			if note.Line == line {
				texts = append(texts, note.Text)
			}
		}
		if !slices.EqualFunc(texts, keywords, strings.Contains) {
			t.Errorf("line %d: got notes %q, expected notes containing %q", line, texts, keywords)
		}
	}
}

func TestInvalidInputIsRejectedWithItsLine(t *testing.T) {
	const addService = "-A -t 203.0.113.1:80 -s rr\n"
	for _, test := range []struct{ rules, expectedError string }{
		{"\n# none\n", "rules: no rules"},
		{
			mustReadTestdata(t, "listed.txt"),
			`line 1: "IP" is not an option of a saved rule; provide the output of 'ipvsadm-save -n'`,
		},
		{"-A -t www.example.com:http", "with the -n"},
		{"-a -t 203.0.113.1:80 -r 192.0.2.1", "line 1: no earlier line"},
		{"-A -f 1 -A -f 2", "line 1: the option -A occurs twice"},
		{addService + addService, "line 2: line 1 already adds"},
		{addService + "-a -t 203.0.113.1:80 -r", "line 2: the option -r has no argument"},
		{addService + "-a -t 203.0.113.1:80", "line 2: the real server"},
		{addService + "-a", "line 2: the rule adds neither"},
		{addService + "-a -t 203.0.113.1:80 -r 192.0.2.1 -w many", `line 2: the weight "many"`},
		{addService + strings.Repeat("x", 1<<17), "line 2: the line is too long"},
	} {
		if _, _, err := importAsYAML(t, test.rules); !strings.Contains(fmt.Sprint(err), test.expectedError) {
			t.Errorf("%.100q: got error %v, expected %q", test.rules, err, test.expectedError)
		}
	}
}

func FuzzImport(f *testing.F) {
	f.Add(mustReadTestdata(f, "saved.txt"))
	f.Add("-A -t [::ffff:203.0.113.1]:80 -p\n" +
		"-A -t 203.0.113.1:080\n" +
		"-a -t 203.0.113.1:080 -r 192.0.2.1 -i --tun-type gue -w 70000")
	f.Fuzz(func(t *testing.T, rules string) {
		_, notes, _ := importAsYAML(t, rules)
		// Notes are written as YAML comments, so each must be one line of printable text.
		for _, note := range notes {
			if strings.ContainsFunc(note.Text, func(c rune) bool { return !strconv.IsPrint(c) }) {
				t.Errorf("the note %q contains an unprintable character", note)
			}
		}
	})
}
