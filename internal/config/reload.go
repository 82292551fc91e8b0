package config

import "fmt"

// NeedsRestart names the differences from c to next that a running proxy cannot apply.
func (c *Config) NeedsRestart(next *Config) (keys []string) {
	differ := func(changed bool, format string, args ...any) {
		if changed {
			keys = append(keys, fmt.Sprintf(format, args...))
		}
	}
	differ(c.Loops != next.Loops, "loops")
	differ(c.Log.Format != next.Log.Format, "log.format")
	differ(c.Admin.Address != next.Admin.Address, "admin.address")
	for _, old := range c.Clusters {
		now := next.cluster(old.Name)
		differ(now == nil || now.Name != old.Name, "clusters (%s is gone)", old.Name)
		differ(now != nil && now.Auth.Mode != old.Auth.Mode, "auth.mode of cluster %s", old.Name)
	}
	for _, now := range next.Clusters {
		differ(c.cluster(now.Name) == nil, "clusters (%s is new)", now.Name)
	}
	differ(len(c.Listeners) != len(next.Listeners), "listeners (their number)")
	for i, old := range c.Listeners[:min(len(c.Listeners), len(next.Listeners))] {
		now := next.Listeners[i]
		differ(now.Addr != old.Addr, "listeners[%d].address", i)
		differ(now.Cluster != old.Cluster, "listeners[%d].cluster", i)
		differ(now.ReusePort != old.ReusePort, "listeners[%d].reusePort", i)
	}
	return keys
}
