package sdam

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// ServerType is a server's role, under the specification's name.
type ServerType uint8

// The server types. A PossiblePrimary is an Unknown server that another member
// calls primary: it is scanned early, and never selected.
const (
	Unknown ServerType = iota
	Standalone
	Mongos
	PossiblePrimary
	RSPrimary
	RSSecondary
	RSArbiter
	RSOther
	RSGhost
	LoadBalancer
)

func (t ServerType) String() string {
	return enumName(t, "Unknown", "Standalone", "Mongos", "PossiblePrimary", "RSPrimary",
		"RSSecondary", "RSArbiter", "RSOther", "RSGhost", "LoadBalancer")
}

func enumName[T ~uint8](value T, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return "invalid(" + strconv.Itoa(int(value)) + ")"
}

// DataBearing reports whether a server of this type can serve an application.
func (t ServerType) DataBearing() bool {
	return t == Standalone || t == Mongos || t == RSPrimary || t == RSSecondary || t == LoadBalancer
}

// Known reports whether the type comes from the server itself: it is neither
// Unknown nor PossiblePrimary.
func (t ServerType) Known() bool { return t != Unknown && t != PossiblePrimary }

// TopologyVersion orders the replies of one server process.
type TopologyVersion struct {
	ProcessID bson.ObjectID
	Counter   int64
}

// after reports whether v is provably newer than other.
func (v *TopologyVersion) after(other *TopologyVersion) bool {
	return v != nil && other != nil && v.ProcessID == other.ProcessID && v.Counter > other.Counter
}

// PoolState tells the owner of a server's connections what to do with them.
type PoolState struct {
	// Generation rises with each clear; a connection begun in an earlier one
	// must not be used again. It never falls for an address, even one that
	// leaves the topology and returns, so it need not start at zero.
	Generation uint64
	// Ready is false until the server first answers, and from a clear until it
	// answers again. Every server of a known type is ready.
	Ready bool
	// InterruptBelow says that connections of an earlier generation must be
	// closed even if they are in use, because the server has stopped answering.
	InterruptBelow uint64
}

func (p *PoolState) clear(interrupt bool) {
	p.Generation++
	p.Ready = false
	if interrupt {
		p.InterruptBelow = p.Generation
	}
}

// OpTime names an entry of the oplog.
type OpTime struct {
	Timestamp bson.Timestamp
	Term      int64
}

// Server is what was last learned of one server. Neither it nor what it points
// to may be changed once it is in a Description.
type Server struct {
	Address string // host:port in lower case, or a socket's path
	Type    ServerType
	Err     error // why the type is not known; it wraps the network's error

	// IP is where a check last reached the server, and is kept while it is
	// Unknown. It is zero until then, for a Unix socket, and where the
	// connection's RemoteAddr has no IP address, as behind a tunnel.
	IP netip.Addr

	RTT        time.Duration // a weighted average
	MinRTT     time.Duration // of the last ten samples; zero until there are two
	LastUpdate time.Time     // when the server was last checked, by the local clock
	LastWrite  time.Time     // by the primary's clock

	// The newest write that a member has applied, and the newest that it knows a majority to have.
	OpTime, MajorityOpTime OpTime
	MajorityWrite          time.Time
	// The times that came with the hello, which had no login. ClusterTime is the whole $clusterTime, or nil.
	OperationTime bson.Timestamp
	ClusterTime   bson.Raw

	MinWireVersion, MaxWireVersion                       int
	MaxBSONObjectSize, MaxMessageSize, MaxWriteBatchSize int
	SessionTimeoutMinutes                                *int64
	TopologyVersion                                      *TopologyVersion
	cryptd                                               bool // a mongocryptd; a change of this is an event

	// The server's view of its replica set. The lists are sorted.
	SetName                   string
	SetVersion                *int64
	ElectionID                bson.ObjectID // zero for none
	Me, Primary               string
	Hosts, Passives, Arbiters []string
	Tags                      map[string]string

	// Extra has the fields of the hello that are none of MongoDB's own, such as a service adds, or is nil.
	Extra bson.Raw

	Pool PoolState
}

// String gives the address, the type and any error.
func (s Server) String() string {
	if s.Err != nil {
		return s.Address + " " + s.Type.String() + " (" + oneLine.Replace(s.Err.Error()) + ")"
	}
	return s.Address + " " + s.Type.String()
}

func (s *Server) members() []string { return slices.Concat(s.Hosts, s.Passives, s.Arbiters) }

// equal compares the fields whose change is an event.
func (s *Server) equal(o *Server) bool {
	return s.Address == o.Address &&
		(s.Type == o.Type || !s.Type.Known() && !o.Type.Known()) &&
		errorText(s.Err) == errorText(o.Err) &&
		s.MinWireVersion == o.MinWireVersion && s.MaxWireVersion == o.MaxWireVersion &&
		s.Me == o.Me && s.Primary == o.Primary && s.cryptd == o.cryptd &&
		s.SetName == o.SetName && s.ElectionID == o.ElectionID && same(s.SetVersion, o.SetVersion) &&
		slices.Equal(s.Hosts, o.Hosts) && slices.Equal(s.Passives, o.Passives) && slices.Equal(s.Arbiters, o.Arbiters) &&
		maps.Equal(s.Tags, o.Tags) &&
		same(s.SessionTimeoutMinutes, o.SessionTimeoutMinutes) && same(s.TopologyVersion, o.TopologyVersion)
}

func same[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
