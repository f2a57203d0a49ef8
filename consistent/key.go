package consistent

import "github.com/zeebo/xxh3"

// A Key is the hash of an item that is mapped to a node. Make one with [String], [Bytes] or [Uint64], or convert a
// 64-bit hash whose bits are all uniformly distributed.
type Key uint64

// String returns the key of s, its 64-bit XXH3.
func String(s string) Key { return Key(xxh3.HashString(s)) }

// Bytes returns the key of b, which equals the key of string(b).
func Bytes(b []byte) Key { return Key(xxh3.Hash(b)) }

// Uint64 returns the key of an integer, such as a row id. Distinct integers
// give distinct keys. It is one step of SplitMix64.
func Uint64(n uint64) Key {
	n += 0x9e3779b97f4a7c15
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return Key(n ^ n>>31)
}
