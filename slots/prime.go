package slots

import "math/big"

// IsPrime reports whether n is a prime, as the size of a Maglev table must be.
func IsPrime(n int) bool {
	// ProbablyPrime is exact below 2⁶⁴.
	return n == Default || big.NewInt(int64(n)).ProbablyPrime(0)
}

// NextPrime returns the least prime that is not below n.
func NextPrime(n int) int {
	for !IsPrime(n) {
		n++
	}
	return n
}
