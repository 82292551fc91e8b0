// Package hello reads a client's hello request and writes the proxy's
// reply. It has no I/O and no state.
package hello

import (
	"net"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// Limits is what the proxy advertises of the deployment: its limits, and its set's name.
type Limits struct {
	MaxWireVersion        int
	MaxBSONObjectSize     int
	MaxMessageSize        int
	MaxWriteBatchSize     int
	SessionTimeoutMinutes int64 // 0 if sessions are not supported
	SetName               string
	Extra                 string // whole fields, by which tools know a service
}

// Default is advertised until a member has been reached. It claims MongoDB 8.0:
// a driver keeps a connection's wire version for good, and one that is too low
// would make it refuse features, or the proxy altogether.
var Default = Limits{
	MaxWireVersion: 25, MaxBSONObjectSize: 16 << 20, MaxMessageSize: opmsg.MaxMessageSize,
	MaxWriteBatchSize: 100_000, SessionTimeoutMinutes: 30,
}

// newestWireVersion is that of MongoDB 8.3, and the most that the proxy claims.
// A later one invites messages that it cannot read: from 29 on, a driver that
// traces adds a section of a new kind to each OP_MSG.
const newestWireVersion = 28

// oldestWireVersion is that of MongoDB 4.4, and the least that the proxy claims, since current drivers refuse any less.
const oldestWireVersion = 9

// IsOverstated reports whether drivers take a server, which may be nil, for a later one. The proxy then supplies what they expect of that.
func IsOverstated(s *sdam.Server) bool {
	return s != nil && s.Type.Known() && s.MaxWireVersion < oldestWireVersion
}

// Of returns the limits of one data-bearing server.
func Of(s *sdam.Server) Limits {
	l := Limits{
		MaxWireVersion:    min(s.MaxWireVersion, newestWireVersion),
		MaxBSONObjectSize: orDefault(s.MaxBSONObjectSize, Default.MaxBSONObjectSize),
		MaxMessageSize:    min(orDefault(s.MaxMessageSize, Default.MaxMessageSize), Default.MaxMessageSize),
		MaxWriteBatchSize: orDefault(s.MaxWriteBatchSize, Default.MaxWriteBatchSize),
		SetName:           s.SetName,
		Extra:             extraOf(s),
	}
	if s.SessionTimeoutMinutes != nil {
		l.SessionTimeoutMinutes = *s.SessionTimeoutMinutes
	}
	return l
}

// maxExtra bounds the bytes of Limits.Extra.
const maxExtra = 4 << 10

// extraOf leaves out the fields that name a member, which would lead a client past the proxy.
func extraOf(s *sdam.Server) string {
	var extra []byte
	members := slices.Concat(s.Hosts, s.Passives, s.Arbiters, []string{s.Address, s.Me, s.Primary})
	for w := bsonwalk.Fields(s.Extra); w.Next(); {
		text := strings.ToLower(string(w.Data))
		namesMember := slices.ContainsFunc(members, func(address string) bool {
			host, _, _ := net.SplitHostPort(address)
			return address != "" && strings.Contains(text, address) || strings.ContainsAny(host, ".:") && strings.Contains(text, host)
		})
		if !namesMember && len(extra)+len(w.Element()) <= maxExtra {
			extra = append(extra, w.Element()...)
		}
	}
	return string(extra)
}

func orDefault(n, fallback int) int {
	if n > 0 {
		return n
	}
	return fallback
}

// Lowest returns the lower of each limit. The zero Limits stands for no server.
func (l Limits) Lowest(other Limits) Limits {
	if l == (Limits{}) {
		return other
	}
	if other == (Limits{}) {
		return l
	}
	return Limits{
		min(l.MaxWireVersion, other.MaxWireVersion), min(l.MaxBSONObjectSize, other.MaxBSONObjectSize),
		min(l.MaxMessageSize, other.MaxMessageSize), min(l.MaxWriteBatchSize, other.MaxWriteBatchSize),
		min(l.SessionTimeoutMinutes, other.SessionTimeoutMinutes), l.SetName, l.Extra,
	}
}
