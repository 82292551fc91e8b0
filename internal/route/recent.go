package route

import "sync"

// recentKeys is how many keys a recent is sure to remember. It has twice as many at most.
const recentKeys = 100_000

// recent is a map that forgets the keys which have gone longest without a change. Any loop may use it.
type recent[K comparable] struct {
	mu           sync.Mutex
	newer, older map[K]int64
}

// raise stores a value, which must be above 0, and reports whether the key had a lower one or none.
func (r *recent[K]) raise(key K, value int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if value <= max(r.newer[key], r.older[key]) {
		return false
	}
	if r.newer == nil || len(r.newer) >= recentKeys {
		r.newer, r.older = map[K]int64{}, r.newer
	}
	r.newer[key] = value
	return true
}

func (r *recent[K]) has(key K) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.newer[key], r.older[key]) > 0
}
