//go:build linux

package cluster

import "testing"

// MarkSynchronized records that the node's mapping of flows to backends is up to date. For a node without peers, that
// is true only while routers send it traffic.
func TestStandaloneMarksSynchronizedOnlyWhileItAttractsTraffic(t *testing.T) {
	for _, test := range []struct{ isReachable, isDrained, expected bool }{
		{isReachable: true, expected: true},
		{isReachable: true, isDrained: true},
		{isReachable: false},
	} {
		node := NewStandalone(!test.isDrained)
		node.SetDrained(test.isDrained)
		node.Tick(test.isReachable)
		if actions, ok := node.NextActions(); ok != test.expected || actions.MarkSynchronized != test.expected {
			t.Errorf("%+v: NextActions returned %+v, %t", test, actions, ok)
		}
		if actions, ok := node.NextActions(); ok {
			t.Errorf("%+v: the second call of NextActions returned %+v, expected no actions", test, actions)
		}
	}
}
