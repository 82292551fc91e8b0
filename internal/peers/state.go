package peers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// State is what an instance tells its peers of itself.
type State struct {
	Version  string
	Draining bool
	Refused  bool // by its servers, so it is not ready
	// Settings has a digest for each key of the config that should be the same everywhere.
	Settings map[string]string
	Clusters []Cluster

	// The Group sets these.
	Own    []string // the listed addresses at which it has found itself
	Uptime time.Duration
}

// Cluster is one of an instance's.
type Cluster struct {
	Name string
	Set  Set
	// MovedFrom is the deployment that a reload has replaced with Set, if any.
	MovedFrom Set
	Paused    bool
	Excluded  []string

	ReplaysTransactions, ReplaysCursors bool
}

// Set tells one deployment from another.
type Set struct {
	Name string
	// Servers has the id of each one's process by its address, or nothing where that is not known.
	Servers map[string]string
}

// Same reports whether both are one deployment, as far as can be told. Two may have the same
// names behind different networks, and then every server that both know is another process.
func (s Set) Same(other Set) bool {
	if s.Name != other.Name && s.Name != "" && other.Name != "" {
		return false
	}
	var unknown, differs bool
	for address, process := range s.Servers {
		switch theirs, shared := other.Servers[address]; {
		case !shared:
		case process == "" || theirs == "":
			unknown = true
		case process == theirs:
			return true
		default:
			differs = true
		}
	}
	return unknown && !differs
}

func (s Set) String() string {
	return strings.TrimSpace(s.Name + " " + strings.Join(slices.Sorted(maps.Keys(s.Servers)), ","))
}

// Differences returns the keys whose settings are not the same in both, and what else differs in a cluster that both have.
func (s *State) Differences(other *State) []string {
	keys := []string{}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(s.Settings)), slices.Collect(maps.Keys(other.Settings))) {
		mine, theirs := s.Settings[key], other.Settings[key]
		if mine != theirs && other.Settings != nil && (mine != "" && theirs != "" || s.Version == other.Version) { // a release may add keys
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	for _, mine := range s.Clusters {
		if i := slices.IndexFunc(other.Clusters, func(c Cluster) bool { return c.Name == mine.Name }); i >= 0 {
			keys = append(keys, mine.differences(&other.Clusters[i])...)
		}
	}
	return keys
}

func (c *Cluster) differences(other *Cluster) (what []string) {
	if !c.Set.Same(other.Set) {
		what = append(what, c.Name+" deployment")
	}
	if c.Paused != other.Paused {
		what = append(what, c.Name+" pause")
	}
	if !slices.Equal(slices.Sorted(slices.Values(c.Excluded)), slices.Sorted(slices.Values(other.Excluded))) {
		what = append(what, c.Name+" exclusions")
	}
	return what
}

// CheckResume says why one cluster's pause must not end. It takes that cluster as each instance has it.
func CheckResume(byInstance map[string]Cluster) error {
	instances := slices.Sorted(maps.Keys(byInstance))
	unpaused := slices.DeleteFunc(slices.Clone(instances), func(name string) bool { return byInstance[name].Paused })
	if len(unpaused) > 0 && len(unpaused) < len(instances) {
		return fmt.Errorf("nothing was resumed: %s has lost the pause, and may have taken writes meanwhile; "+
			"pause again, see that no write is missing, and then resume", strings.Join(unpaused, " and "))
	}
	for _, name := range instances {
		if first, this := byInstance[instances[0]].Set, byInstance[name].Set; !first.Same(this) && name != instances[0] {
			return fmt.Errorf("nothing was resumed: %s leads to %v, and %s to another deployment, %v; "+
				"give all instances the same uri and reload, or use --force", instances[0], first, name, this)
		}
	}
	return nil
}

func (g *Group) state() State {
	s := g.describe()
	s.Uptime = time.Since(g.started)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, n := range g.names {
		for _, a := range n.addresses {
			if a.own {
				s.Own = append(s.Own, a.text)
			}
		}
	}
	return s
}
