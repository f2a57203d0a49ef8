//go:build linux

package store

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"

	"github.com/lbctl/lbctl/internal/spec"
	"github.com/lbctl/lbctl/internal/textfile"
)

// formatVersion is written in each service file and in the journal of a multi-service change.
const formatVersion = 1

var (
	// encodeOptions produce the exact bytes of format version 1.
	encodeOptions = json.JoinOptions(
		json.FormatNilSliceAsNull(true),
		jsontext.EscapeForHTML(true),
		jsontext.EscapeForJS(true),
		jsontext.AllowInvalidUTF8(true),
	)
	// decodeOptions accept files that an operator has edited.
	decodeOptions = json.JoinOptions(
		json.MatchCaseInsensitiveNames(true),
		jsontext.AllowDuplicateNames(true),
		jsontext.AllowInvalidUTF8(true),
	)
)

// A serviceFile is the contents of one file in the services directory.
type serviceFile struct {
	Version int           `json:"version"`
	Service storedService `json:"service"`
}

// A storedService replaces the allow and deny lists of a service with their digests. The lists
// are in separate files, so that a change of the service does not rewrite a long list.
type storedService struct {
	spec.Service
	AllowDigest string `json:"allow,omitzero"`
	DenyDigest  string `json:"deny,omitzero"`
}

func newStoredService(service spec.Service) storedService {
	return storedService{Service: service, AllowDigest: service.Allow.Digest(), DenyDigest: service.Deny.Digest()}
}

func encodeServiceFile(service storedService) ([]byte, error) {
	file := serviceFile{Version: formatVersion, Service: service}
	data, err := json.Marshal(file, encodeOptions, jsontext.WithIndent("  "))
	return append(data, '\n'), err
}

// decodeFile decodes the JSON file at path into target. It rejects unknown fields and
// any version other than formatVersion.
func decodeFile(path string, target any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("the file is empty")
	}
	// The version is checked first, because a later version may have unknown fields.
	var header struct{ Version int }
	if err := json.Unmarshal(text, &header, decodeOptions); err != nil {
		return fmt.Errorf("the file is truncated or corrupt: %w", err)
	}
	if header.Version != formatVersion {
		return fmt.Errorf("the file has format version %d, but this lbctl reads version %d; "+
			"run the lbctl that wrote it, or a later one", header.Version, formatVersion)
	}
	return json.Unmarshal(text, target, decodeOptions, json.RejectUnknownMembers(true))
}
