//go:build linux

package daemon

import (
	"github.com/lbctl/lbctl/internal/cluster"
	"github.com/lbctl/lbctl/internal/report"
	"github.com/lbctl/lbctl/internal/store"
)

// nodeController owns the node's drain flag, and collects the other inputs that decide whether the node is ready for
// traffic. The node is this balancer, and it is drained if the operator has taken it out of service.
type nodeController struct {
	store      *store.Store
	cluster    cluster.Node
	interfaces *interfaceMonitor
	isDrained  bool
}

// getCachedState returns the node's state with the most recently read interface states. It makes no system call.
func (n *nodeController) getCachedState() report.NodeState {
	return report.NodeState{Interfaces: n.interfaces.states, IsDrained: n.isDrained, IsJoining: n.cluster.IsJoining()}
}

// readState reads the interface states first, because the kernel's notification of a change may still be queued.
func (n *nodeController) readState() report.NodeState {
	n.interfaces.readStates()
	return n.getCachedState()
}

// setDrained stores the drain flag and sends it to the cluster peers. After an error, nothing has changed.
func (n *nodeController) setDrained(isDrained bool) error {
	if err := n.store.SetNodeDrained(isDrained); err != nil {
		return err
	}
	n.isDrained = isDrained
	n.cluster.SetDrained(isDrained)
	return nil
}
