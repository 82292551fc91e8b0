// Package topolog formats a topology's changes for a log. It keeps no state, so
// any goroutine may call it.
package topolog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/sdam"
)

var oneLine = strings.NewReplacer("\n", " ", "\r", " ")

// Line returns one line for an event that tells an operator something new.
// Heartbeats have none, and neither has a change that another event states.
func Line(e sdam.Event) (line string, ok bool) {
	line = describe(e)
	if e.Missed > 0 {
		line = strings.TrimSpace(fmt.Sprintf("%s (%d earlier topology events were not logged)", line, e.Missed))
	}
	return oneLine.Replace(line), line != ""
}

// IsWarning reports whether the event's line may show a fault in the URI.
func IsWarning(e sdam.Event) bool {
	return e.Kind == sdam.ServerChanged && dial.BlamesTLS(e.Server.Err) ||
		e.Kind == sdam.TopologyChanged && (len(e.Description.Servers) == 0 || e.Description.Incompatible != nil)
}

func describe(e sdam.Event) string {
	switch e.Kind {
	case sdam.ServerOpening:
		return e.Address + " was added"
	case sdam.ServerClosed:
		if e.Err != nil {
			return e.Address + " was removed: " + e.Err.Error()
		}
	case sdam.ServerChanged:
		return serverChange(e.PreviousServer, e.Server)
	case sdam.TopologyChanged:
		return topologyChange(e.Previous, e.Description)
	case sdam.TopologyClosed:
		return "monitoring has stopped"
	default:
	}
	return ""
}

func serverChange(old, now *sdam.Server) string {
	var cause string
	if now.Err != nil {
		cause = ": " + now.Err.Error()
	}
	switch {
	case old.Type != now.Type && (old.Type.Known() || now.Type.Known()):
		return fmt.Sprintf("%s is now %v (was %v)%s", now.Address, now.Type, old.Type, cause)
	case cause != "" && (old.Err == nil || old.Err.Error() != now.Err.Error()):
		return now.Address + " is still Unknown" + cause
	}
	if changes := details(old, now); len(changes) > 0 {
		return fmt.Sprintf("%s (%v) %s", now.Address, now.Type, strings.Join(changes, ", "))
	}
	return ""
}

// details leaves out what every member repeats, such as the list of hosts.
func details(old, now *sdam.Server) (changes []string) {
	if a, b := old.TopologyVersion, now.TopologyVersion; a != nil && b != nil && a.ProcessID != b.ProcessID {
		changes = append(changes, "has restarted")
	}
	if now.Type == sdam.RSPrimary && old.ElectionID != now.ElectionID {
		changes = append(changes, "was elected again")
	}
	if a, b := old.SetVersion, now.SetVersion; now.Type == sdam.RSPrimary && a != nil && b != nil && *a != *b {
		changes = append(changes, fmt.Sprintf("has configuration version %d", *b))
	}
	if old.MaxWireVersion != now.MaxWireVersion {
		changes = append(changes, fmt.Sprintf("has wire version %d", now.MaxWireVersion))
	}
	if !maps.Equal(old.Tags, now.Tags) {
		changes = append(changes, "has the tags {"+Tags(now.Tags)+"}")
	}
	return changes
}

func topologyChange(old, now *sdam.Description) string {
	switch {
	case now.Incompatible != nil && old.Incompatible == nil:
		return "the deployment cannot be used: " + now.Incompatible.Error()
	case len(now.Servers) == 0 && now.Type == sdam.TopologyUnknown:
		return "" // the topology is closing, or ServerClosed has said why it is empty
	case len(now.Servers) == 0:
		return "no server is left to check, so the URI may be wrong: " + now.String()
	case old.Type != now.Type || primary(old) != primary(now) || now.Incompatible == nil && old.Incompatible != nil:
		return "the topology is now " + now.String()
	}
	return ""
}

func primary(d *sdam.Description) string {
	if s, ok := d.Primary(); ok {
		return s.Address
	}
	return ""
}

// Tags writes a member's tags as a URI does, in order: dc:ny,rack:1.
func Tags(tags map[string]string) string {
	pairs := make([]string, 0, len(tags))
	for key, value := range tags {
		pairs = append(pairs, key+":"+value)
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}
