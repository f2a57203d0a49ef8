package api

// A PrefixSummary replaces a list of prefixes, which may be long, in status responses. [Client.Spec] returns the
// complete lists.
type PrefixSummary struct {
	// Prefixes is the number of prefixes in the list.
	Prefixes int `json:"prefixes"`
	// Digest is a hash of the list. Lists with the same prefixes have the same digest.
	Digest string `json:"digest"`
}

// Summarize returns the summary of list. The summary of an empty list is the zero value.
func Summarize(list Prefixes) PrefixSummary {
	return PrefixSummary{Prefixes: list.Len(), Digest: list.Digest()}
}
