package bpf

// This file gives short names to the constants that bpf2go generates. layout.h documents them, unless a comment
// names another header.

// The version and the limits of the pinned maps.
const (
	LayoutVersion    = uint32(BalancerLayoutLAYOUT_VERSION)
	MaxServices      = int(BalancerLayoutMAX_SERVICES)
	MaxChainLength   = int(BalancerLayoutMAX_CHAIN_LENGTH)
	MaxPortRanges    = int(BalancerLayoutMAX_PORT_RANGES)
	MaxPages         = int(BalancerLayoutMAX_PAGES)
	SlotsPerPage     = uint32(BalancerLayoutSLOTS_PER_PAGE)
	BackendsPerPage  = int(BalancerLayoutBACKENDS_PER_PAGE)
	BackendsPerGroup = int(BalancerLayoutBACKENDS_PER_GROUP)
	GroupsPerPage    = int(BalancerLayoutGROUPS_PER_PAGE)
)

// SlotUnsettled is set in an element of [BalancerPage].SlotOwners while some flows of that slot (hash bucket) may
// belong to a backend other than its owner.
const SlotUnsettled = uint16(BalancerLayoutSLOT_UNSETTLED)

// MaxGeneration is the highest generation that a flow entry can store. A generation distinguishes the backends that
// have had the same ID.
const MaxGeneration = uint16(BalancerFlowLayoutFLOW_GENERATION_MASK)

// FilterLeaf marks a leaf in the Next field of a [FilterNode]; see admission/filter.h.
const FilterLeaf = BalancerFilterLayoutFILTER_LEAF

// The values that identify the packets of a health probe.
const (
	ProbeFirstPort = uint16(BalancerProbePROBE_FIRST_PORT)
	ProbePortCount = uint16(BalancerProbePROBE_PORT_COUNT)
	ProbeTTL       = uint8(BalancerProbePROBE_TTL)
	ProbeMark      = uint16(BalancerProbePROBE_MARK)
	ProbeEtherType = uint16(BalancerProbePROBE_ETHER_TYPE)
)

// The flags in the Features field of a [Service].
const (
	ServiceNAT            = uint8(BalancerServiceFeatureSERVICE_NAT)
	ServicePreserveClient = uint8(BalancerServiceFeatureSERVICE_PRESERVE_CLIENT)
	ServiceSourceFilter   = uint8(BalancerServiceFeatureSERVICE_SOURCE_FILTER)
	ServiceRateLimit      = uint8(BalancerServiceFeatureSERVICE_RATE_LIMIT)
	ServiceQUICRouting    = uint8(BalancerServiceFeatureSERVICE_QUIC_ROUTING)
)

// The values of the Tracking field of a [Service].
const (
	TrackingOnDemand = uint8(BalancerTrackingTRACKING_ON_DEMAND)
	TrackingAlways   = uint8(BalancerTrackingTRACKING_ALWAYS)
)

// The values of the EncapType field of a [Backend].
const (
	EncapNone    = uint8(BalancerEncapTypeENCAP_NONE)
	EncapIPv4    = uint8(BalancerEncapTypeENCAP_IPV4)
	EncapIPv6    = uint8(BalancerEncapTypeENCAP_IPV6)
	EncapGUEIPv4 = uint8(BalancerEncapTypeENCAP_GUE_IPV4)
	EncapGUEIPv6 = uint8(BalancerEncapTypeENCAP_GUE_IPV6)
	EncapNAT     = uint8(BalancerEncapTypeENCAP_NAT)
)

// The flags in the Flags field of a [Backend].
const (
	BackendDown     = uint8(BalancerBackendFlagBACKEND_DOWN)
	BackendDraining = uint8(BalancerBackendFlagBACKEND_DRAINING)
	BackendHairpin  = uint8(BalancerBackendFlagBACKEND_HAIRPIN)
	BackendLocal    = uint8(BalancerBackendFlagBACKEND_LOCAL)
	BackendFailing  = uint8(BalancerBackendFlagBACKEND_FAILING)
	BackendCut      = uint8(BalancerBackendFlagBACKEND_CUT)
	BackendPeerOnly = uint8(BalancerBackendFlagBACKEND_PEER_ONLY)
)

// The values of the Reason field of a [PuntEvent].
const (
	PuntEarlyFragment = uint32(BalancerPuntReasonPUNT_EARLY_FRAGMENT)
	PuntOversize      = uint32(BalancerPuntReasonPUNT_OVERSIZE)
	PuntPathMTU       = uint32(BalancerPuntReasonPUNT_PATH_MTU)
)

// The results of a source filter. DropNone accepts the packet.
const (
	DropNone       = BalancerDropReasonDROP_REASON_COUNT
	DropDenied     = BalancerDropReasonDROP_DENIED
	DropNotAllowed = BalancerDropReasonDROP_NOT_ALLOWED
)

// The phases of a [FlowEntry].
const (
	FlowFree      = BalancerFlowPhaseFLOW_FREE
	FlowOpen      = BalancerFlowPhaseFLOW_OPEN
	FlowSynced    = BalancerFlowPhaseFLOW_SYNCED
	FlowOnePacket = BalancerFlowPhaseFLOW_ONE_PACKET
	FlowHalfOpen  = BalancerFlowPhaseFLOW_HALF_OPEN
	FlowClosed    = BalancerFlowPhaseFLOW_CLOSED
)

// The bit fields in the State of a [FlowEntry].
const (
	FlowProtectedShift  = BalancerFlowLayoutFLOW_PROTECTED_SHIFT
	FlowGenerationShift = BalancerFlowLayoutFLOW_GENERATION_SHIFT
	FlowGenerationMask  = BalancerFlowLayoutFLOW_GENERATION_MASK
	FlowBackendShift    = BalancerFlowLayoutFLOW_BACKEND_SHIFT
	FlowBackendMask     = BalancerFlowLayoutFLOW_BACKEND_MASK
	FlowPhaseMask       = BalancerFlowLayoutFLOW_PHASE_MASK
)

// The parameters of the flow table. The timeouts are in seconds.
const (
	FlowImportBatchSize = BalancerFlowLayoutFLOW_IMPORT_BATCH_SIZE
	FlowSyncsPerTimeout = BalancerFlowLayoutFLOW_SYNCS_PER_TIMEOUT
	FlowHalfOpenTimeout = BalancerFlowLayoutFLOW_HALF_OPEN_TIMEOUT
	FlowClosedTimeout   = BalancerFlowLayoutFLOW_CLOSED_TIMEOUT
)

// The phases of a [NATEntry] that the daemon distinguishes; see nat/layout.h.
const (
	NATFree    = BalancerNatPhaseNAT_FREE
	NATClaimed = BalancerNatPhaseNAT_CLAIMED
	NATOpen    = BalancerNatPhaseNAT_OPEN
	NATClosed  = BalancerNatPhaseNAT_CLOSED
)

// The parameters of the NAT table; see nat/layout.h.
const (
	NATEntriesPerBucket    = BalancerNatLayoutNAT_ENTRIES_PER_BUCKET
	NATTicksPerSecond      = BalancerNatLayoutNAT_TICKS_PER_SECOND
	NATTimeShift           = BalancerNatLayoutNAT_TIME_SHIFT
	NATPhaseMask           = BalancerNatLayoutNAT_PHASE_MASK
	NATRefreshDivisor      = BalancerNatLayoutNAT_REFRESH_DIVISOR
	NATUsageSNAT           = BalancerNatLayoutNAT_USAGE_SNAT
	NATUsagePreserveClient = BalancerNatLayoutNAT_USAGE_PRESERVE_CLIENT
	SNATAddressesPerFamily = BalancerNatLayoutSNAT_ADDRESSES_PER_FAMILY
	SNATIndexRoute         = BalancerNatLayoutSNAT_INDEX_ROUTE
	SNATIndexClient        = BalancerNatLayoutSNAT_INDEX_CLIENT
)
