package config

import (
	"encoding"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"

	"github.com/lbctl/lbctl/internal/spec"
)

// decodeScalar parses text according to the Go type of target, and ignores the type that YAML
// infers. Quotes therefore make no difference, and 010 is decimal.
func decodeScalar(text string, target reflect.Value, f field) (err error) {
	if !f.isVerbatim {
		text = strings.TrimSpace(text)
	}
	switch pointer := target.Addr().Interface().(type) {
	case *netip.Addr:
		*pointer, err = parseAddr(text)
	case *netip.AddrPort:
		*pointer, err = parseAddrPort(text)
	case *spec.Endpoint:
		// UnmarshalText would accept the empty string.
		*pointer, err = spec.ParseEndpoint(text)
	case encoding.TextUnmarshaler:
		return pointer.UnmarshalText([]byte(text))
	case *bool:
		*pointer, err = parseBool(text)
	default:
		if target.Kind() != reflect.String {
			return decodeInteger(text, target)
		}
		if choices := enumValues[f.key]; choices != nil {
			text, err = spec.ParseChoice(text, choices)
		}
		target.SetString(text)
	}
	return err
}

func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address; use the form 10.0.0.1 or 2001:db8::1", text)
	}
	return addr.Unmap(), nil
}

func parseAddrPort(text string) (netip.AddrPort, error) {
	addrPort, err := netip.ParseAddrPort(text)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf(
			`%q is not an IP address and a port; use the form 10.0.0.1:7946 or "[2001:db8::1]:7946"`, text)
	}
	return addrPort, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not a boolean; specify true or false", text)
}

// decodeInteger accepts underscores between the digits, and a trailing ".0".
func decodeInteger(text string, target reflect.Value) error {
	digits := strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0")
	number, err := strconv.ParseInt(digits, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		return fmt.Errorf("%q is not an integer; specify a whole number", text)
	}
	if target.CanUint() {
		if err != nil || number < 0 || target.OverflowUint(uint64(number)) {
			return fmt.Errorf("%s is out of range; specify a number from 0 to %d", text, getMaxUint(target.Type()))
		}
		target.SetUint(uint64(number))
		return nil
	}
	if err != nil || target.OverflowInt(number) {
		return fmt.Errorf("%s is out of range; specify a smaller number", text)
	}
	target.SetInt(number)
	return nil
}

func getMaxUint(unsignedType reflect.Type) uint64 { return 1<<unsignedType.Bits() - 1 }
