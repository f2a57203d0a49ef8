package bgp

// GoBGP opens sockets on goroutines of its own, which cannot be confined to a network namespace. Each speaker under
// test therefore runs in a child process of the test binary, which reads one JSON request per line from its standard
// input and writes a response to each.

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"log"
	"os"
	"testing"

	"github.com/lbctl/lbctl/api"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/netlab"
	"github.com/lbctl/lbctl/internal/testutil"
)

// speakerProcessVariable is the environment variable that makes the test binary run a speaker.
const speakerProcessVariable = "LBCTL_TEST_SPEAKER"

// A speakerRequest specifies at most one operation. The zero value only queries the status.
type speakerRequest struct {
	Start       *startRequest
	SetRoutes   *[]api.Route
	SetNextHops *netlab.Addrs
	// Close closes the speaker. The process responds and keeps running until it is stopped.
	Close bool
}

type startRequest struct {
	Settings config.BGP
	// Communities replaces Settings.Communities, whose type can be parsed from text but not formatted.
	Communities []string
	Options     Options
}

type speakerResponse struct {
	api.BGP
	HasEstablishedSession bool
}

func TestMain(m *testing.M) {
	if os.Getenv(speakerProcessVariable) != "" {
		log.Fatal(serveSpeakerRequests())
	}
	// The tests spend most of their time waiting for protocol timers, so more of them can run than there are CPUs.
	if err := flag.Set("test.parallel", "32"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func serveSpeakerRequests() error {
	requests := jsontext.NewDecoder(os.Stdin)
	responses := jsontext.NewEncoder(os.Stdout)
	var speaker *Speaker
	for {
		var request speakerRequest
		err := json.UnmarshalDecode(requests, &request)
		switch {
		case err != nil:
		case request.Start != nil:
			speaker, err = request.Start.startSpeaker()
		case request.SetRoutes != nil:
			speaker.SetRoutes(*request.SetRoutes)
		case request.SetNextHops != nil:
			speaker.SetNextHops(request.SetNextHops[netlab.IPv4], request.SetNextHops[netlab.IPv6])
		case request.Close:
			speaker.Close()
		}
		if err != nil {
			return err
		}
		response := speakerResponse{BGP: speaker.GetStatus(), HasEstablishedSession: speaker.HasEstablishedSession()}
		if err := json.MarshalEncode(responses, response); err != nil {
			return err
		}
	}
}

func (r *startRequest) startSpeaker() (*Speaker, error) {
	r.Settings.Communities = make([]config.Community, len(r.Communities))
	for i, text := range r.Communities {
		if err := r.Settings.Communities[i].UnmarshalText([]byte(text)); err != nil {
			return nil, err
		}
	}
	return Start(r.Settings, r.Options)
}

// A testBalancer is a host in a network namespace that runs a speaker process.
type testBalancer struct {
	*netlab.Node
	t           testing.TB
	settings    config.BGP
	communities []string

	process   *netlab.Cmd
	requests  *jsontext.Encoder
	responses *jsontext.Decoder
}

func (b *testBalancer) mustStart(routes []api.Route) {
	b.t.Helper()
	b.mustStartProcess(Options{Routes: routes})
}

// mustRestart starts a speaker that asks the routers to keep the routes of the previous one.
func (b *testBalancer) mustRestart(routes []api.Route) {
	b.t.Helper()
	b.mustStartProcess(Options{Restarting: true, Routes: routes})
}

func (b *testBalancer) mustStartProcess(options Options) {
	b.t.Helper()
	executable, err := os.Executable()
	testutil.Must(b.t, err)
	b.process = b.Command(executable)
	b.process.Env = append(os.Environ(), speakerProcessVariable+"=1")
	stdin, err := b.process.StdinPipe()
	testutil.Must(b.t, err)
	stdout, err := b.process.StdoutPipe()
	testutil.Must(b.t, err)
	b.requests = jsontext.NewEncoder(stdin)
	b.responses = jsontext.NewDecoder(stdout)
	testutil.StartBackground(b.t, b.process)

	options.NextHopIPv4 = b.Addr[netlab.IPv4]
	options.NextHopIPv6 = b.Addr[netlab.IPv6]
	b.mustCall(speakerRequest{Start: &startRequest{Settings: b.settings, Communities: b.communities, Options: options}})
}

func (b *testBalancer) mustCall(request speakerRequest) speakerResponse {
	b.t.Helper()
	testutil.Must(b.t, json.MarshalEncode(b.requests, request))
	var response speakerResponse
	testutil.Must(b.t, json.UnmarshalDecode(b.responses, &response))
	return response
}

func (b *testBalancer) mustSetRoutes(routes ...api.Route) {
	b.mustCall(speakerRequest{SetRoutes: &routes})
}

func (b *testBalancer) mustGetStatus() speakerResponse { return b.mustCall(speakerRequest{}) }

// mustClose closes the speaker and leaves its process running.
func (b *testBalancer) mustClose() { b.mustCall(speakerRequest{Close: true}) }

func (b *testBalancer) mustKill() { testutil.Must(b.t, b.process.Process.Kill()) }
