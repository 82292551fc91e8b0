package config

import (
	"regexp"
	"strings"

	"github.com/mongoroute/mongoroute/internal/config/uri"
)

func (c *Config) validate(d *decoder) {
	c.checkClusterNames(d)
	if err := c.SetPeers(c.Peers); err != nil {
		d.failf(&c.Peers, "%v", err)
	}
	if len(c.Listeners) == 0 {
		c.addDefaultListener(d)
	}
	for i := range c.Listeners {
		c.bind(d, &c.Listeners[i])
		c.checkAddressIsFree(d, i)
		c.checkSharedRisk(d, &c.Listeners[i])
		c.askForCertificates(&c.Listeners[i])
	}
	for i := range c.Listeners {
		c.findPrimary(d, i)
	}
}

// findPrimary pairs a listener that stands as a secondary with the one that stands as its primary.
func (c *Config) findPrimary(d *decoder, i int) {
	l := &c.Listeners[i]
	l.Primary = i
	if l.Role != RoleSecondary {
		return
	}
	found := 0
	for j, other := range c.Listeners {
		if other.Cluster == l.Cluster && other.Present == PresentReplicaSet && other.Role != RoleSecondary && (l.SetName == "" || l.SetName == other.SetName) {
			l.Primary, found = j, found+1
		}
	}
	switch {
	case found == 0:
		d.failf(&l.Role, "needs a primary: add a listener with present: replicaSet, for the same cluster and with the same setName")
	case found > 1:
		d.failf(&l.Role, "has %d listeners that could be its primary: give it and one of them a setName of their own", found)
	}
}

func (c *Config) checkClusterNames(d *decoder) {
	for i := range c.Clusters {
		cluster := &c.Clusters[i]
		if first := c.cluster(cluster.Name); first != cluster {
			d.failf(&cluster.Name, "the cluster on line %d has this name too: rename one", d.lineOf(&first.Name))
		}
	}
}

func (c *Config) addDefaultListener(d *decoder) {
	if len(c.Clusters) > 1 {
		d.failf(&c.Listeners, "is needed with several clusters: give each an address and its cluster's name")
		return
	}
	c.Listeners = make([]Listener, 1)
	d.defaultsInto(&c.Listeners[0], &c.Listeners, scalar("address"), scalar(DefaultAddress))
}

// bind gives a listener its cluster's exact name.
func (c *Config) bind(d *decoder, l *Listener) {
	switch cluster := c.cluster(l.Cluster); {
	case cluster != nil:
		l.Cluster = cluster.Name
	case l.Cluster != "":
		d.failf(&l.Cluster, "%s is not a cluster's name: use one of %s", safeQuote(l.Cluster), c.clusterNames())
	case len(c.Clusters) > 1:
		d.failf(&l.Cluster, "is needed with several clusters: add it, with one of %s", c.clusterNames())
	default:
		l.Cluster = c.Clusters[0].Name
	}
	if cluster := c.cluster(l.Cluster); cluster != nil {
		cluster.WatchesLag = cluster.WatchesLag || l.ReadPreference.limitsLag()
	}
}

func (c *Config) checkAddressIsFree(d *decoder, i int) {
	l := &c.Listeners[i]
	for j := range i {
		other := &c.Listeners[j]
		if other.Addr == l.Addr && !strings.HasSuffix(l.Addr, ":0") {
			d.failf(&l.Address, "the listener on line %d has this address too: change one", d.lineOf(&other.Address))
			return
		}
	}
}

func (c *Config) cluster(name string) *Cluster {
	for i := range c.Clusters {
		if strings.EqualFold(c.Clusters[i].Name, name) {
			return &c.Clusters[i]
		}
	}
	return nil
}

func (c *Config) clusterNames() string {
	names := make([]string, len(c.Clusters))
	for i := range c.Clusters {
		names[i] = c.Clusters[i].Name
	}
	return strings.Join(names, ", ")
}

// plainName keeps a name usable as it is in a URL's path and a metric's label.
var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func checkName(d *decoder, name *string) {
	if !plainName.MatchString(*name) {
		d.failf(name, "%s cannot be a name: use up to 63 of A-Z a-z 0-9 . _ -, starting with a letter or digit", safeQuote(*name))
	}
}

func (c *Cluster) validate(d *decoder) {
	checkName(d, &c.Name)
	var err error
	c.Upstream, err = parseURI(c.URI, d.from)
	if err != nil {
		d.failf(&c.URI, "%v", err)
		return
	}
	c.checkAuth(d)
	c.checkRules(d)
	if other := c.Compare; other != nil && other.URI == c.URI {
		d.failf(&other.URI, "is the cluster's own: give the URI of a copy of it")
	}
}

func (c *Compare) validate(d *decoder) {
	var err error
	c.Upstream, err = parseURI(c.URI, d.from)
	if err != nil {
		d.failf(&c.URI, "%v", err)
	}
}

// parseURI also reads the TLS files, so that a bad one stops start-up rather
// than every connection.
func parseURI(text string, from origin) (*uri.Options, error) {
	upstream, err := uri.Parse(text)
	if err != nil {
		return nil, err
	}
	upstream.LocatePaths(from.locate)
	if _, err := upstream.TLSConfig(""); err != nil {
		return nil, err
	}
	return upstream, nil
}
