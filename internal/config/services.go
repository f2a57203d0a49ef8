package config

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/spec"
)

// A ServicesFile declares all services of a load balancer.
type ServicesFile struct {
	Services []spec.Declared `json:"services" config:"required"`
	document *document
}

// ReadServices parses a services file in YAML or JSON, and runs every validation that needs
// no daemon. fileName appears in errors.
func ReadServices(input io.Reader, fileName string) (*ServicesFile, error) {
	file := new(ServicesFile)
	parsed, err := decodeDocument(input, fileName, file)
	if errors.Is(err, errEmptyFile) {
		return nil, fmt.Errorf("%w; to remove every service, write 'services: []'", err)
	}
	if err != nil {
		return nil, err
	}
	file.document = parsed
	return file, nil
}

// Validate returns the first invalid service, conflict between services or exceeded limit in f.
func (f *ServicesFile) Validate() error {
	accepted := spec.New()
	for i, declared := range f.Services {
		if _, isDuplicate := accepted.Get(declared.Address); isDuplicate {
			err := spec.FieldErrorf("address", "%s is listed twice; list each service once", declared.Address)
			return wrapItemError("services", i, err)
		}
		// Applying the declaration over an empty service fills in the defaults.
		service := declared.Over(spec.Service{})
		if err := accepted.ValidatePut(service); err != nil {
			return wrapItemError("services", i, addBackendPath(declared, err))
		}
		accepted.Put(service)
	}
	return nil
}

// addBackendPath wraps a [spec.BackendError] with the backend's index in service.Backends, so that its line can be
// reported. If the backend is listed twice, it uses the last index. It returns any other error unchanged.
func addBackendPath(service spec.Declared, err error) error {
	backendErr, ok := errors.AsType[*spec.BackendError](err)
	if !ok {
		return err
	}
	for i, backend := range slices.Backward(service.Backends) {
		if backend.Address == backendErr.Address {
			return wrapItemError("backends", i, err)
		}
	}
	return err
}

// RejectOmittedBackends returns an error if f omits the key "backends" of a service that currently
// has backends, which is typical of a file truncated at a line boundary. It calls getCurrent only
// if some service omits the key.
func (f *ServicesFile) RejectOmittedBackends(getCurrent func() ([]spec.Service, error)) error {
	omittedIndexes := map[spec.Address]int{}
	for i, declared := range f.Services {
		if declared.Backends == nil {
			omittedIndexes[declared.Address] = i
		}
	}
	if len(omittedIndexes) == 0 {
		return nil
	}
	currentServices, err := getCurrent()
	if err != nil {
		return err
	}
	for _, service := range currentServices {
		if i, omitted := omittedIndexes[service.Address]; omitted && len(service.Backends) > 0 {
			return f.document.annotateError(itemErrorf("services", i,
				"%s has backends, but the file omits them; if the file is not truncated, write 'backends: []'",
				service))
		}
	}
	return nil
}

// ParseHealth parses a health check in the syntax of a services file: a type such as "tcp",
// or a mapping such as "{type: http, path: /healthz}".
func ParseHealth(text string) (spec.Health, error) {
	var health spec.Health
	_, err := decodeDocument(strings.NewReader(text), "", &health)
	if errors.Is(err, errEmptyFile) {
		return spec.Health{}, errors.New(
			"specify a type such as tcp or none, or a health check such as '{type: http, path: /healthz}'")
	}
	if err == nil {
		err = spec.Patch{Health: &health}.Validate()
	}
	// The outermost wrapper holds only the line number, or the key "health".
	return health, errors.Unwrap(err)
}
