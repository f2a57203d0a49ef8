package plan

// A SlotSet is a bitmap of indexes into a service's hash table, whose entries are called slots.
type SlotSet []uint64

// NewSlotSet returns an empty set for a table of slotCount slots.
func NewSlotSet(slotCount int) SlotSet { return make(SlotSet, (slotCount+63)/64) }

// Has reports whether index is in s.
func (s SlotSet) Has(index int) bool { return s[index/64]>>(index%64)&1 != 0 }

// Add inserts index into s.
func (s SlotSet) Add(index int) { s[index/64] |= 1 << (index % 64) }

// Remove deletes index from s.
func (s SlotSet) Remove(index int) { s[index/64] &^= 1 << (index % 64) }

// AddAll inserts every index of other into s. Both sets must have the same slot count.
func (s SlotSet) AddAll(other SlotSet) {
	for i, word := range other {
		s[i] |= word
	}
}
