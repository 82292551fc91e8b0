// Package config owns the configuration: its keys, their defaults and rules,
// and reading them from a file or from flags. A loaded Config is never changed
// once it is shared, so any goroutine may read it.
//
// The structs below drive decoding. A field is a key if it has a key tag:
//
//	key:"name"       the key's name; add ",required" if it has no default
//	default:"10"     the value when the key is absent, written as in a file
//	min:"1" max:"9"  bounds for an int, a time.Duration or a Size
//	enum:"a|b"       the values that a string may have
//	as:"path"        a string that is relative to the file's folder
//	as:"uri"         a string whose references are expanded and escaped
//
// A field is a bool, int, float64 (a share), string, time.Duration, Size, Secret, AddressMap, struct, list, or
// pointer to any of them, which stays nil while its key is absent. Further rules
// go in a struct's validate method (validate.go). Every key also needs a row in
// docs/configuration.md and a line in config.example.yaml.
package config

import (
	"maps"
	"time"

	"github.com/mongoroute/mongoroute/internal/config/uri"
)

// DefaultAddress is where a lone cluster is served if no listener is named.
const DefaultAddress = "127.0.0.1:27017"

// Config is all of the proxy's settings.
type Config struct {
	Clusters  []Cluster  `key:"clusters,required"`
	Listeners []Listener `key:"listeners"`
	// Peers are the admin ports of all instances, as host:port.
	Peers []string `key:"peers"`

	// Loops is the number of event loops; 0 leaves it to the proxy.
	Loops    int      `key:"loops" default:"0" min:"0" max:"256"`
	Log      Log      `key:"log"`
	Admin    Admin    `key:"admin"`
	Limits   Limits   `key:"limits"`
	Shutdown Shutdown `key:"shutdown"`
}

// Cluster is one upstream deployment.
type Cluster struct {
	Name string `key:"name,required"`
	// URI has its references expanded, so it may hold a password: print Upstream instead.
	URI  string `key:"uri,required" as:"uri" json:"-"`
	Pool Pool   `key:"pool"`
	Pins Pins   `key:"pins"`
	Auth Auth   `key:"auth"`
	Hold Hold   `key:"hold"`
	// ExactlyOnce gives writes that have no transaction number one of the proxy's.
	ExactlyOnce bool `key:"exactlyOnce" default:"true"`

	Replay Replay `key:"replay"`
	Reads  Reads  `key:"reads"`
	Merge  Merge  `key:"merge"`
	// Compare is nil unless it is written.
	Compare *Compare `key:"compare"`

	// AddressMap says where to dial a member, by the name that the set gives it.
	AddressMap AddressMap `key:"addressMap"`
	// LearnAddresses adds to that map what each seed says its name is.
	LearnAddresses bool `key:"learnAddresses" default:"false"`

	// TagRequests names the client in the comment of a request that has none.
	TagRequests bool   `key:"tagRequests" default:"false"`
	Rules       []Rule `key:"rules"`

	Upstream *uri.Options // URI, parsed
	// WatchesLag is set if a listener or a rule has a maxLag.
	WatchesLag bool
}

// Pool holds the connection budgets, for each member, that come on top of maxPoolSize.
type Pool struct {
	// Reserve is for killCursors and transactions already begun, and as many again are for an operator's commands.
	Reserve int `key:"reserve" default:"10" min:"1"`
	// LongWaits is for tailable cursors, change streams and exhaust streams, and as many again may be stalled.
	LongWaits int `key:"longWaits" default:"1000" min:"1"`
	// MaxConnections caps them all, whatever the number of users.
	MaxConnections int `key:"maxConnections" default:"4000" min:"1"`
	// Adaptive keeps fewer reads at a server than maxPoolSize allows, while that serves as many.
	Adaptive bool `key:"adaptive" default:"true"`
	// StallTime is nil unless it is written: see Cluster.StallTime.
	StallTime *time.Duration `key:"stallTime" min:"0s"`
}

// DefaultStallTime applies where neither pool.stallTime nor maxPoolSize is written.
const DefaultStallTime = 250 * time.Millisecond

// StallTime returns how long a request may be at a server before it stops
// counting toward maxPoolSize, or 0 if that is a hard cap.
func (c *Cluster) StallTime() time.Duration {
	switch {
	case c.Pool.StallTime != nil:
		return *c.Pool.StallTime
	case c.Upstream.SetsMaxPoolSize():
		return 0
	}
	return DefaultStallTime
}

// Pins says how long an unused cursor or transaction stays tied to its server.
type Pins struct {
	CursorTimeout      time.Duration `key:"cursorTimeout" default:"15m" min:"1ms"`
	TransactionTimeout time.Duration `key:"transactionTimeout" default:"2m" min:"1ms"`
}

// Hold bounds the requests that wait for a server.
type Hold struct {
	MaxRequests int  `key:"maxRequests" default:"20000" min:"0"`
	MaxBytes    Size `key:"maxBytes" default:"128MiB" min:"0"`
	// MaxTime is the URI's serverSelectionTimeoutMS if it is 0.
	MaxTime time.Duration `key:"maxTime" default:"0s" min:"0s"`
}

// Replay says which work is run again after a failover, and within which bounds.
type Replay struct {
	Transactions bool `key:"transactions" default:"false"`
	Cursors      bool `key:"cursors" default:"false"`
	Writes       bool `key:"writes" default:"false"`

	MaxTransactionBytes Size          `key:"maxTransactionBytes" default:"4MiB" min:"0"`
	MaxBytes            Size          `key:"maxBytes" default:"64MiB" min:"0"`
	MaxTransactionAge   time.Duration `key:"maxTransactionAge" default:"1m" min:"1ms"`
	MaxCursorTime       time.Duration `key:"maxCursorTime" default:"1m" min:"1ms"`
	MaxWriteTime        time.Duration `key:"maxWriteTime" default:"1s" min:"1ms" max:"1h"`
}

// Reads says how reads are spread over members.
type Reads struct {
	// MaxWait is how long a read waits for a secondary to have the latest write.
	MaxWait time.Duration `key:"maxWait" default:"40ms" min:"1ms" max:"1m"`
	// WarmUp is how long a member that has just started takes to get its full share.
	WarmUp time.Duration `key:"warmUp" default:"30s" min:"0s"`
}

// Merge says which requests that wait together may go to a server as one.
type Merge struct {
	Reads   bool `key:"reads" default:"true"`
	Inserts bool `key:"inserts" default:"false"`
}

// Compare names a cluster on which a sample of the reads is run again.
type Compare struct {
	// URI may hold a password: print Upstream instead.
	URI    string  `key:"uri,required" as:"uri" json:"-"`
	Sample float64 `key:"sample" default:"0.1"`

	Upstream *uri.Options // URI, parsed
}

// Shutdown times the drain that SIGTERM starts.
type Shutdown struct {
	Grace   time.Duration `key:"grace" default:"10s" min:"0s"`
	Timeout time.Duration `key:"timeout" default:"25s" min:"0s"`
}

// Limits keep clients from exhausting the proxy.
type Limits struct {
	MaxClients            int           `key:"maxClients" default:"65536" min:"1"`
	MaxClientsPerAddress  int           `key:"maxClientsPerAddress" default:"32768" min:"1"`
	MaxMessageBeforeLogin Size          `key:"maxMessageBeforeLogin" default:"16KiB" min:"4KiB" max:"48MB"`
	LoginTimeout          time.Duration `key:"loginTimeout" default:"2m" min:"1ms"`
	HandshakeTimeout      time.Duration `key:"handshakeTimeout" default:"10s" min:"1ms"`
	MessageTimeout        time.Duration `key:"messageTimeout" default:"2m" min:"1ms"`
	MaxBufferedBytes      Size          `key:"maxBufferedBytes" default:"192MiB" min:"1MiB"`
}

// Log says what is logged and how.
type Log struct {
	Level  string `key:"level" default:"info" enum:"debug|info|warn|error"`
	Format string `key:"format" default:"console" enum:"console|json"`
	// SlowRequests is the time from which a request is logged; 0 logs none.
	SlowRequests time.Duration `key:"slowRequests" default:"0s" min:"0s"`
}

// SameUpstream reports whether both reach their servers in the same way.
func (c *Cluster) SameUpstream(other *Cluster) bool {
	return c.URI == other.URI && c.LearnAddresses == other.LearnAddresses && maps.Equal(c.AddressMap, other.AddressMap)
}

// String keeps the URI's password out of a printed Cluster or Config.
func (c Cluster) String() string {
	if c.Upstream == nil {
		return c.Name
	}
	return c.Name + " " + c.Upstream.Redacted()
}

// GoString does the same for %#v.
func (c Cluster) GoString() string { return c.String() }
