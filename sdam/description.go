package sdam

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The wire versions that this package accepts in a server.
const (
	minWireVersion = 8
	minRelease     = "4.2"
	maxWireVersion = 29
)

// TopologyType is a deployment's kind, under the specification's name.
type TopologyType uint8

// The topology types.
const (
	TopologyUnknown TopologyType = iota
	Single
	ReplicaSetNoPrimary
	ReplicaSetWithPrimary
	Sharded
	LoadBalanced
)

func (t TopologyType) String() string {
	return enumName(t, "Unknown", "Single", "ReplicaSetNoPrimary", "ReplicaSetWithPrimary", "Sharded", "LoadBalanced")
}

// Description is a snapshot of a deployment. It must not be changed.
type Description struct {
	Type    TopologyType
	SetName string
	Servers []Server // sorted by address; at most one is an RSPrimary

	// The newest claim that a primary has made. Older claims are refused.
	MaxElectionID bson.ObjectID
	MaxSetVersion *int64

	Incompatible          error  // names a server whose wire versions are out of range
	SessionTimeoutMinutes *int64 // the least among data-bearing servers; nil if one has none
	HeartbeatFrequency    time.Duration

	lastRemoval string // explains a description that has no server left
}

// Server returns the server at address.
func (d *Description) Server(address string) (*Server, bool) {
	for i := range d.Servers {
		if d.Servers[i].Address == address {
			return &d.Servers[i], true
		}
	}
	return nil, false
}

// Primary returns the server of type RSPrimary.
func (d *Description) Primary() (*Server, bool) {
	for i := range d.Servers {
		if d.Servers[i].Type == RSPrimary {
			return &d.Servers[i], true
		}
	}
	return nil, false
}

var oneLine = strings.NewReplacer("\n", " ", "\r", " ")

// String gives the type and each server's state and error, on one line.
func (d *Description) String() string {
	head := d.Type.String()
	if d.SetName != "" {
		head += fmt.Sprintf(" %q", d.SetName)
	}
	if len(d.Servers) == 0 {
		return head + ": no servers" + d.lastRemoval
	}
	states := make([]string, len(d.Servers))
	for i := range d.Servers {
		states[i] = d.Servers[i].String()
	}
	return head + ": " + strings.Join(states, ", ")
}

// equal compares the fields whose change is an event.
func (d *Description) equal(o *Description) bool {
	return d.Type == o.Type && d.SetName == o.SetName &&
		slices.EqualFunc(d.Servers, o.Servers, func(a, b Server) bool { return a.equal(&b) })
}

func incompatibility(servers []Server) error {
	for i := range servers {
		switch s := &servers[i]; {
		case !s.Type.Known() || s.Type == LoadBalancer:
		case s.MinWireVersion > maxWireVersion:
			//nolint:staticcheck,revive // The specification fixes this sentence.
			return fmt.Errorf("Server at %s requires wire version %d, but this version of mongoroute only supports up to %d.",
				s.Address, s.MinWireVersion, maxWireVersion)
		case s.MaxWireVersion < minWireVersion:
			//nolint:staticcheck,revive // The specification fixes this sentence.
			return fmt.Errorf("Server at %s reports wire version %d, but this version of mongoroute requires at least %d (MongoDB %s).",
				s.Address, s.MaxWireVersion, minWireVersion, minRelease)
		}
	}
	return nil
}

func sessionTimeout(servers []Server) (least *int64) {
	for i := range servers {
		switch s := &servers[i]; {
		case !s.Type.DataBearing():
		case s.SessionTimeoutMinutes == nil:
			return nil
		case least == nil || *s.SessionTimeoutMinutes < *least:
			least = s.SessionTimeoutMinutes
		}
	}
	return least
}
