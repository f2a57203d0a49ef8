package peers

import (
	"crypto/md5"
	"encoding/binary"

	buraksezer "github.com/buraksezer/consistent"
	gojump "github.com/dgryski/go-jump"
	gorendezvous "github.com/dgryski/go-rendezvous"
	"github.com/golang/groupcache/consistenthash"
	"github.com/serialx/hashring"
	"github.com/zeebo/xxh3"

	"github.com/lbctl/lbctl/consistent"
	"github.com/lbctl/lbctl/jump"
	"github.com/lbctl/lbctl/maglev"
	"github.com/lbctl/lbctl/rendezvous"
	"github.com/lbctl/lbctl/replica"
	"github.com/lbctl/lbctl/ring"
)

const ketamaPointsPerNode = 160

// libraries lists the implementations to compare. Every lookup maps the same text keys to a node name with the same
// hash function: XXH3, or MD5 in the ketama family. The jump family maps the same integers to a bucket number.
//
// Each library has its own lookup loop, because a call through a function value costs as much as the fastest lookups.
var libraries = []library{
	{"jump", "lbctl", prepareJump},
	{"jump", "lbctl-batch", prepareJumpBatch},
	{"jump", "go-jump", prepareGoJump},

	{"ring", "lbctl", prepareRing(ring.DefaultPoints)},
	{"ring", "lbctl-zones", prepareZonedReplicas},
	{"ring", "groupcache", prepareGroupcache(ring.DefaultPoints, hashXXH3)},
	{"ring", "serialx", prepareSerialx(ring.DefaultPoints, hashXXH3)},

	// buraksezer/consistent fills a table of partitions from a ring with 20 points per node. It is therefore compared
	// both with such a ring and with lookup tables of the same size.
	{"table", "lbctl-ring", prepareRing(buraksezer.DefaultReplicationFactor)},
	{"table", "lbctl-maglev", prepareMaglev},
	{"table", "lbctl-jump", prepareJumpTable},
	{"table", "buraksezer", prepareBuraksezer},

	// groupcache and serialx compute one hash per point, whereas ketama derives four points from each hash.
	{"ketama", "lbctl", prepareKetama},
	{"ketama", "groupcache", prepareGroupcache(ketamaPointsPerNode, hashMD5)},
	{"ketama", "serialx", prepareSerialx(ketamaPointsPerNode, hashMD5)},

	// go-rendezvous supports neither weights nor replicas, and has no tree variant.
	{"rendezvous", "lbctl", prepareRendezvous(false)},
	{"rendezvous", "lbctl-weighted", prepareRendezvous(true)},
	{"rendezvous", "lbctl-tree", prepareRendezvousTree},
	{"rendezvous", "go-rendezvous", prepareGoRendezvous},
}

func hashXXH3(data []byte) uint32 { return uint32(xxh3.Hash(data)) }

func hashMD5(data []byte) uint32 {
	sum := md5.Sum(data)
	return binary.LittleEndian.Uint32(sum[:])
}

func prepareJump(pool *nodePool) operations {
	return operations{lookUpOwners: func(lookupCount int) {
		for i := range lookupCount {
			bucketSink = jump.Hash(integerKeys[i&keyIndexMask], len(pool.names))
		}
	}}
}

func prepareJumpBatch(pool *nodePool) operations {
	const batchSize = 256
	return operations{lookUpOwners: func(lookupCount int) {
		var buffer [batchSize]int32
		for i := 0; i < lookupCount; i += batchSize {
			batch := integerKeys[i&keyIndexMask:][:min(batchSize, lookupCount-i)]
			buckets := jump.AppendHashes(buffer[:0], batch, len(pool.names))
			bucketSink = buckets[len(buckets)-1]
		}
	}}
}

func prepareGoJump(pool *nodePool) operations {
	return operations{lookUpOwners: func(lookupCount int) {
		for i := range lookupCount {
			bucketSink = gojump.Hash(integerKeys[i&keyIndexMask], len(pool.names))
		}
	}}
}

func prepareRing(pointsPerNode int) func(*nodePool) operations {
	return func(pool *nodePool) operations {
		var hashRing *ring.Ring
		return operations{
			build: func() { hashRing = must(ring.New(pool.nodes, ring.Options{Points: pointsPerNode})) },
			lookUpOwners: func(lookupCount int) {
				for i := range lookupCount {
					nameSink = pool.names[hashRing.Lookup(consistent.String(stringKeys[i&keyIndexMask]))]
				}
			},
			lookUpReplicas: func(lookupCount int) {
				var buffer [replicaCount]int
				for i := range lookupCount {
					key := consistent.String(stringKeys[i&keyIndexMask])
					pool.resolveNames(must(hashRing.AppendReplicas(buffer[:0], key, replicaCount)))
				}
			},
		}
	}
}

// prepareZonedReplicas also spreads the replicas over three zones, which none of the other libraries does.
func prepareZonedReplicas(pool *nodePool) operations {
	var placement *replica.Placement
	return operations{
		build: func() {
			hashRing := must(ring.New(pool.nodes, ring.Options{}))
			placement = must(replica.New(pool.nodes, hashRing, replicaCount))
		},
		lookUpReplicas: func(lookupCount int) {
			var buffer [replicaCount]int
			for i := range lookupCount {
				key := consistent.String(stringKeys[i&keyIndexMask])
				pool.resolveNames(placement.Append(buffer[:0], key))
			}
		},
	}
}

func prepareGroupcache(pointsPerNode int, hash consistenthash.Hash) func(*nodePool) operations {
	return func(pool *nodePool) operations {
		var hashRing *consistenthash.Map
		return operations{
			build: func() {
				hashRing = consistenthash.New(pointsPerNode, hash)
				hashRing.Add(pool.names...)
			},
			lookUpOwners: func(lookupCount int) {
				for i := range lookupCount {
					nameSink = hashRing.Get(stringKeys[i&keyIndexMask])
				}
			},
		}
	}
}

func prepareSerialx(pointsPerNode int, hash func([]byte) uint32) func(*nodePool) operations {
	return func(pool *nodePool) operations {
		// This library creates one point per unit of weight.
		weights := make(map[string]int)
		for _, name := range pool.names {
			weights[name] = pointsPerNode
		}
		var hashRing *hashring.HashRing
		return operations{
			build: func() {
				hashRing = hashring.NewWithHashAndWeights(weights, func(data []byte) hashring.HashKey {
					return hashring.Uint32HashKey(hash(data))
				})
			},
			lookUpOwners: func(lookupCount int) {
				for i := range lookupCount {
					nameSink, _ = hashRing.GetNode(stringKeys[i&keyIndexMask])
				}
			},
			lookUpReplicas: func(lookupCount int) {
				for i := range lookupCount {
					replicas, _ := hashRing.GetNodes(stringKeys[i&keyIndexMask], replicaCount)
					nameSink = replicas[replicaCount-1]
				}
			},
		}
	}
}

// partitionCounts maps a node count to a table size. The size for 10 nodes is the default of buraksezer/consistent,
// and the others are primes with about the same number of partitions per node.
var partitionCounts = map[int]int{10: 271, 100: 2711, 1000: 27103, 10000: 271003}

func prepareMaglev(pool *nodePool) operations {
	var table *maglev.Table
	return operations{
		build: func() {
			table = must(maglev.New(pool.nodes, maglev.Options{Slots: partitionCounts[len(pool.nodes)]}))
		},
		lookUpOwners: func(lookupCount int) {
			for i := range lookupCount {
				nameSink = pool.names[table.Lookup(consistent.String(stringKeys[i&keyIndexMask]))]
			}
		},
	}
}

func prepareJumpTable(pool *nodePool) operations {
	var table *jump.Table
	return operations{
		build: func() { table = must(jump.NewTable(pool.nodes, partitionCounts[len(pool.nodes)])) },
		lookUpOwners: func(lookupCount int) {
			for i := range lookupCount {
				nameSink = pool.names[table.Lookup(consistent.String(stringKeys[i&keyIndexMask]))]
			}
		},
	}
}

// A namedMember implements buraksezer.Member.
type namedMember string

func (m namedMember) String() string { return string(m) }

// An xxh3Hasher implements buraksezer.Hasher.
type xxh3Hasher struct{}

func (xxh3Hasher) Sum64(data []byte) uint64 { return xxh3.Hash(data) }

func prepareBuraksezer(pool *nodePool) operations {
	members := make([]buraksezer.Member, len(pool.names))
	for i, name := range pool.names {
		members[i] = namedMember(name)
	}
	var table *buraksezer.Consistent
	return operations{
		// The library sorts its ring again after adding each member.
		isBuildSlow: len(members) > 1000,
		build: func() {
			config := buraksezer.Config{Hasher: xxh3Hasher{}, PartitionCount: partitionCounts[len(members)]}
			table = buraksezer.New(members, config)
		},
		lookUpOwners: func(lookupCount int) {
			for i := range lookupCount {
				nameSink = string(table.LocateKey(byteKeys[i&keyIndexMask]).(namedMember))
			}
		},
		lookUpReplicas: func(lookupCount int) {
			for i := range lookupCount {
				replicas := must(table.GetClosestN(byteKeys[i&keyIndexMask], replicaCount))
				nameSink = string(replicas[replicaCount-1].(namedMember))
			}
		},
	}
}

func prepareKetama(pool *nodePool) operations {
	var ketama *ring.Ketama
	return operations{
		build: func() { ketama = must(ring.NewKetama(pool.nodes)) },
		lookUpOwners: func(lookupCount int) {
			for i := range lookupCount {
				nameSink = pool.names[ketama.Lookup(stringKeys[i&keyIndexMask])]
			}
		},
		lookUpReplicas: func(lookupCount int) {
			var buffer [replicaCount]int
			for i := range lookupCount {
				key := stringKeys[i&keyIndexMask]
				pool.resolveNames(must(ketama.AppendReplicas(buffer[:0], key, replicaCount)))
			}
		},
	}
}

func prepareRendezvous(isWeighted bool) func(*nodePool) operations {
	return func(pool *nodePool) operations {
		nodes := pool.nodes
		if isWeighted {
			nodes = pool.listWeightedNodes()
		}
		var table *rendezvous.Table
		return operations{
			build: func() { table = must(rendezvous.New(nodes)) },
			lookUpOwners: func(lookupCount int) {
				for i := range lookupCount {
					nameSink = pool.names[table.Lookup(consistent.String(stringKeys[i&keyIndexMask]))]
				}
			},
			lookUpReplicas: func(lookupCount int) {
				var buffer [replicaCount]int
				for i := range lookupCount {
					key := consistent.String(stringKeys[i&keyIndexMask])
					pool.resolveNames(must(table.AppendReplicas(buffer[:0], key, replicaCount)))
				}
			},
		}
	}
}

func prepareRendezvousTree(pool *nodePool) operations {
	var tree *rendezvous.Tree
	return operations{
		build: func() { tree = must(rendezvous.NewTree(pool.nodes)) },
		lookUpOwners: func(lookupCount int) {
			for i := range lookupCount {
				nameSink = pool.names[tree.Lookup(consistent.String(stringKeys[i&keyIndexMask]))]
			}
		},
	}
}

func prepareGoRendezvous(pool *nodePool) operations {
	var table *gorendezvous.Rendezvous
	return operations{
		build: func() { table = gorendezvous.New(pool.names, xxh3.HashString) },
		lookUpOwners: func(lookupCount int) {
			for i := range lookupCount {
				nameSink = table.Lookup(stringKeys[i&keyIndexMask])
			}
		},
	}
}
