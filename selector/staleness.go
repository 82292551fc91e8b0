package selector

import (
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/sdam"
)

const (
	smallestMaxStaleness = 90 * time.Second
	idleWritePeriod      = 10 * time.Second // how often an idle primary writes to its oplog
)

// Lag estimates how far a secondary of d was behind when it was last checked:
// behind the primary, or without one, behind the freshest secondary. It is zero
// for other servers, and can be negative. Selection adds d.HeartbeatFrequency,
// in case the secondary has replicated nothing since.
func Lag(d *sdam.Description, server *sdam.Server) time.Duration {
	if server.Type != sdam.RSSecondary {
		return 0
	}
	if primary, ok := d.Primary(); ok {
		// Each subtraction stays within one clock, so skew cancels out.
		return primary.LastWrite.Add(server.LastUpdate.Sub(primary.LastUpdate)).Sub(server.LastWrite)
	}
	var lag time.Duration
	for i := range d.Servers {
		if other := &d.Servers[i]; other.Type == sdam.RSSecondary {
			lag = max(lag, other.LastWrite.Sub(server.LastWrite))
		}
	}
	return lag
}

// validateStaleness refuses a limit finer than the estimate can be.
func (s *selection) validateStaleness() error {
	limit := s.ReadPreference.MaxStaleness
	if limit == 0 || s.Type != sdam.ReplicaSetNoPrimary && s.Type != sdam.ReplicaSetWithPrimary {
		return nil
	}
	if least := max(smallestMaxStaleness, s.HeartbeatFrequency+idleWritePeriod); limit < least {
		return outOfRange("maxStalenessSeconds is %g, and must be at least %g with a heartbeat every %v",
			limit.Seconds(), least.Seconds(), s.HeartbeatFrequency)
	}
	return nil
}

func (s *selection) fresh(from servers) servers {
	limit := s.ReadPreference.MaxStaleness
	if limit == 0 || len(from) == 0 {
		return from
	}
	allowed := limit - s.HeartbeatFrequency
	rule := func() string {
		return fmt.Sprintf("those at most %v behind (maxStalenessSeconds less one heartbeat)", allowed)
	}
	return s.keep(from, rule, func(server *sdam.Server) bool { return Lag(s.Description, server) <= allowed })
}
