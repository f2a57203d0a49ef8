package bpf

// These are short names for the types that bpf2go generates. The C headers document each type and its fields.
//
//nolint:revive // The documentation is in the C headers.
type (
	// From lib/address.h and layout.h.
	IPAddress        = BalancerAddress
	State            = BalancerState
	HashNode         = BalancerHashNode
	VIP              = BalancerVip
	Service          = BalancerService
	Adoption         = BalancerAdoption
	Backend          = BalancerBackend
	Traffic          = BalancerTraffic
	Counters         = BalancerCounters
	TrackingCounters = BalancerTrackingCounters
	DropReason       = BalancerDropReason
	PuntEvent        = BalancerPuntEvent
	ReinjectMetadata = BalancerReinjectMetadata
	FlowEntry        = BalancerFlowEntry
	FlowBucket       = BalancerFlowBucket
	FlowImport       = BalancerFlowImport

	// From nat/layout.h.
	FlowKey      = BalancerFlowKey
	NATEntry     = BalancerNatEntry
	NATBucket    = BalancerNatBucket
	NATInterface = BalancerNatInterface
	NATPhase     = BalancerNatPhase

	// From the headers in admission/, conntrack/ and forward/.
	FilterNode    = BalancerFilterNode
	BucketRange   = BalancerBucketRange
	BackendMACKey = BalancerBackendMacKey
	ProbeKey      = BalancerProbeKey
	QUICRoute     = BalancerQuicRoute

	// From the headers in debug/.
	CaptureFilter   = BalancerCaptureFilter
	CaptureMetadata = BalancerCaptureMetadata
	CaptureSample   = BalancerCaptureSample
	ExplainRequest  = BalancerExplainRequest
	ExplainResult   = BalancerExplainResult
)
