package route

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"time"
	"unique"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/replay"
)

// lostCursorTimeout is how long an id stays refused if its kill is never confirmed.
const lostCursorTimeout = 24 * time.Hour

// Cursor ties a cursor to its server.
type Cursor struct {
	Server       string
	Owner        uint64        // only this user's requests change the pin
	LastData     time.Duration // when a cursor that waits last returned documents, or 0
	TimeLeft     time.Duration // of a rule's maxTime that the proxy keeps itself: 0 if none, negative once spent
	Waits        bool          // a getMore may wait for data
	AwaitsData   bool          // it is known to, so maxTimeMS says for how long
	ChangeStream bool
	Controls     bool         // of the command that opened it
	Writes       bool         // it has a $out or a $merge, which runs in a getMore if the first batch was empty
	AnyMember    bool         // a mongos may have opened it on the shards' secondaries
	Freshness    Freshness    // that its query had, and a replay keeps
	Shape        *shape.Shape // of that command, or nil
	// Lost is set after a getMore of unknown outcome. Going on would skip a batch.
	Lost bool
	// Killed is set once the server has confirmed the end of a Lost cursor.
	Killed bool
	// NoTimeout keeps the pin as long as a Lost one: with replay on, a cursor that has no pin is refused.
	NoTimeout bool
	// ServerID is the id of a cursor that has been replayed, on its new server. The client keeps the old one.
	ServerID int64
	Log      *replay.Cursor // nil unless replay was on when it was opened

	// Position and Namespace are set for the old opcodes alone: an OP_REPLY
	// counts the documents before it, and an OP_KILL_CURSORS names only ids.
	Position  int32
	Namespace string
}

// Freshness is what a read asks of a secondary, beyond its read preference.
type Freshness struct {
	ReadYourWrites bool
	MaxLag         time.Duration // 0 for any
}

// TransactionKey names a session, whose ids are only unique for each user.
type TransactionKey struct {
	Owner   uint64
	Session [16]byte
}

// Transaction is a session's latest transaction.
type Transaction struct {
	Server   string        // empty if no statement has left the proxy
	Election bson.ObjectID // of that server, if it is a primary
	Number   int64
	Begun    bool // a server may know of it
	Open     bool // not known to have ended
	// CommitSent is set from the first commit on, after which only a server can say what became of it.
	CommitSent bool
	// Dead, once set, answers each further statement and commit: the server may have only a part of it.
	Dead *command.Error

	// Foreign marks one that this instance has not begun, and so must not continue with replay on.
	Foreign bool
	Log     *replay.Transaction // nil unless replay was on when it began

	// RecoveryToken lets another mongos find the outcome, for a driver that keeps none.
	RecoveryToken string
	API           string // the fields that its abort must repeat

	ID          uint64
	Began, Used time.Duration
	Origin
}

// Origin is the client that began some work.
type Origin struct {
	User     interface{ ID() uint64 }
	Metadata unique.Handle[hello.Client]
	Peer     netip.AddrPort
}

// Pins are one deployment's cursors and transactions, for all loops and client
// connections. Losing a pin costs time, not correctness: a cursor is found by
// asking, and a transaction by its hash.
type Pins struct {
	Cursors      Table[int64, Cursor]
	Transactions Table[TransactionKey, Transaction]
	Numbers      Numbers
	Latest       Latest // is as old as the pins: both end with the cluster's history
	Written      reads.Mark
	ReadConcern  reads.DefaultConcern
	Sightings    reads.History // belongs to the first loop
	Budget       replay.Budget // of the logs
	next         int           // the stripe that Expire visits next
}

// NewPins returns empty tables.
func NewPins() *Pins {
	p := new(Pins)
	p.Cursors.hash = func(id int64) uint64 { return uint64(id) }
	p.Transactions.hash = func(k TransactionKey) uint64 { return binary.LittleEndian.Uint64(k.Session[8:]) }
	return p
}

// Expire drops unused pins from a part of each table, so that no call takes
// long; Sweeps calls cover them all. One goroutine calls it.
func (p *Pins) Expire(now, cursorTimeout, transactionTimeout time.Duration) {
	for range stripes / Sweeps {
		p.next = (p.next + 1) % stripes
		p.Cursors.stripes[p.next].expire(now, func(c Cursor) time.Duration {
			if c.Lost && !c.Killed || c.NoTimeout {
				return lostCursorTimeout
			}
			return cursorTimeout
		}, func(c Cursor) { c.Log.End(replay.Over) })
		p.Transactions.stripes[p.next].expire(now, func(Transaction) time.Duration { return transactionTimeout },
			func(t Transaction) { t.Log.End(replay.Over) })
	}
}

const (
	stripes = 64
	// Sweeps is how many calls of Expire visit every pin.
	Sweeps = 16
)

// Table is a map whose entries remember their last use.
type Table[K comparable, V any] struct {
	hash    func(K) uint64
	stripes [stripes]stripe[K, V]
}

type stripe[K comparable, V any] struct {
	sync.Mutex
	entries map[K]entry[V]
	_       [48]byte // a cache line for each lock
}

type entry[V any] struct {
	value V
	used  time.Duration
}

func (t *Table[K, V]) lock(key K) *stripe[K, V] {
	s := &t.stripes[t.hash(key)*0x9e3779b97f4a7c15>>58]
	s.Lock()
	return s
}

// Get returns the value for key.
func (t *Table[K, V]) Get(key K) (V, bool) {
	s := t.lock(key)
	defer s.Unlock()
	e, ok := s.entries[key]
	return e.value, ok
}

// Update stores what change makes of the value for key, which is zero if there
// is none, or deletes it if change says not to keep it.
func (t *Table[K, V]) Update(key K, now time.Duration, change func(value V, found bool) (_ V, keep bool)) {
	s := t.lock(key)
	defer s.Unlock()
	e, found := s.entries[key]
	value, keep := change(e.value, found)
	if !keep {
		delete(s.entries, key)
		return
	}
	if s.entries == nil {
		s.entries = map[K]entry[V]{}
	}
	s.entries[key] = entry[V]{value, now}
}

// Count returns how many values match.
func (t *Table[K, V]) Count(match func(V) bool) (n int) {
	for i := range t.stripes {
		s := &t.stripes[i]
		s.Lock()
		for _, e := range s.entries {
			if match(e.value) {
				n++
			}
		}
		s.Unlock()
	}
	return n
}

// Each shows visit every value, and stores those that it says it has changed. That is no use of them.
func (t *Table[K, V]) Each(visit func(key K, value *V) (changed bool)) {
	var value V
	for i := range t.stripes {
		s := &t.stripes[i]
		s.Lock()
		for key, e := range s.entries {
			if value = e.value; visit(key, &value) {
				s.entries[key] = entry[V]{value, e.used}
			}
		}
		s.Unlock()
	}
}

func (s *stripe[K, V]) expire(now time.Duration, timeout func(V) time.Duration, dropped func(V)) {
	s.Lock()
	defer s.Unlock()
	before := len(s.entries)
	for key, e := range s.entries {
		if now-e.used >= timeout(e.value) {
			delete(s.entries, key)
			dropped(e.value)
		}
	}
	if before > 0 && len(s.entries) == 0 {
		s.entries = nil // a map never shrinks
	}
}
