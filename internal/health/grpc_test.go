package health

import "testing"

func FuzzParseServingStatus(f *testing.F) {
	const minStatusFieldSize = 2 // A one-byte tag and a one-byte value.
	servingResponse := []byte{0, 0, 0, 0, minStatusFieldSize, responseStatusField << 3, servingStatusServing}
	f.Add(servingResponse)
	f.Fuzz(func(t *testing.T, body []byte) {
		status := parseServingStatus(body)
		if status != servingStatusUnknown && len(body) < grpcPrefixSize+minStatusFieldSize {
			t.Errorf("parseServingStatus(%x) = %d, but the body is too short to contain a status", body, status)
		}
	})
}
