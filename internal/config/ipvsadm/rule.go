package ipvsadm

import (
	"fmt"
	"slices"
	"strings"
)

// A rule is one line of input: the arguments of one ipvsadm command.
type rule struct {
	line int
	// options maps the long name of each option to its argument in lower case, or to "".
	options map[string]string
}

var longOptionNames = map[string]string{
	"-A": "--add-service", "-a": "--add-server", "-C": "--clear",
	"-t": "--tcp-service", "-u": "--udp-service", "-f": "--fwmark-service", "-6": "--ipv6",
	"-s": "--scheduler", "-b": "--sched-flags", "-p": "--persistent", "-M": "--netmask", "-o": "--ops",
	"-r": "--real-server", "-g": "--gatewaying", "-i": "--ipip", "-m": "--masquerading",
	"-w": "--weight", "-x": "--u-threshold", "-y": "--l-threshold",
}

var (
	// serviceOptions are the options whose argument identifies a virtual service.
	serviceOptions = []string{"--tcp-service", "--udp-service", "--sctp-service", "--fwmark-service"}

	// The argument of --persistent is optional, so that option is in both of these lists.
	optionsWithArgument = append([]string{
		"--persistent", "--scheduler", "--sched-flags", "--netmask", "--pe", "--real-server", "--weight",
		"--u-threshold", "--l-threshold", "--tun-type", "--tun-port",
	}, serviceOptions...)
	optionsWithoutArgument = []string{
		"--persistent", "--add-service", "--add-server", "--clear", "--ipv6", "--ops",
		"--gatewaying", "--ipip", "--masquerading", "--tun-nocsum", "--tun-csum", "--tun-remcsum",
	}
)

// parseRule parses one line. The rule has no options if the line is blank or a comment.
func parseRule(lineNumber int, line string) (rule, error) {
	beforeComment, _, _ := strings.Cut(line, "#")
	words := strings.Fields(beforeComment)
	// ipvsadm-restore accepts the program name at the start of a line.
	if len(words) > 0 && words[0] == "ipvsadm" {
		words = words[1:]
	}
	r := rule{line: lineNumber, options: map[string]string{}}
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		option := word
		if longName, isShort := longOptionNames[word]; isShort {
			option = longName
		}
		acceptsArgument := slices.Contains(optionsWithArgument, option)
		hasArgument := len(words) > 0 && !strings.HasPrefix(words[0], "-")
		switch {
		case r.hasOption(option):
			return rule{}, fmt.Errorf("the option %s occurs twice; put each rule on its own line", word)
		case acceptsArgument && hasArgument:
			r.options[option] = strings.ToLower(strings.Trim(words[0], `'"`))
			words = words[1:]
		case slices.Contains(optionsWithoutArgument, option):
			r.options[option] = ""
		case acceptsArgument:
			return rule{}, fmt.Errorf("the option %s has no argument; if the file is truncated, save it again", word)
		default:
			return rule{}, fmt.Errorf("%.60q is not an option of a saved rule; %s", word, inputHint)
		}
	}
	return r, nil
}

func (r rule) hasOption(option string) bool {
	_, present := r.options[option]
	return present
}

// getServiceID returns the options that identify the virtual service of r, such as
// "--tcp-service 203.0.113.1:80", or "" if r has none.
func (r rule) getServiceID() string {
	for _, option := range serviceOptions {
		if !r.hasOption(option) {
			continue
		}
		id := option + " " + r.options[option]
		if r.hasOption("--ipv6") {
			id += " --ipv6"
		}
		return id
	}
	return ""
}

// getServiceAddress returns the address and port of a TCP or UDP service, or "" for any other service.
func (r rule) getServiceAddress() string {
	return r.options["--tcp-service"] + r.options["--udp-service"]
}
