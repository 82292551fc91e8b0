// Package uri owns the upstream connection string: parsing it, its SRV and TXT
// look-ups, and the TLS settings that follow from it.
//
// No error and no printed form of an Options holds a password. Once its owner
// has shared an Options, it never changes, and any goroutine may use it.
package uri

import (
	"crypto/tls"
	"net"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/tlsfiles"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/selector"
)

// The login mechanisms that the URI's account may use.
const (
	ScramSHA1   = "SCRAM-SHA-1"
	ScramSHA256 = "SCRAM-SHA-256"
	X509        = "MONGODB-X509"
)

// Options is a connection string with every default filled in.
type Options struct {
	// Hosts holds lower-case host:port pairs and Unix socket paths. For
	// mongodb+srv it is empty until Resolve.
	Hosts      []string
	ReplicaSet string
	Direct     bool
	AppName    string

	// SRVHost is the name in a mongodb+srv URI, and empty for mongodb.
	SRVHost     string
	SRVService  string
	SRVMaxHosts int           // 0: all of them
	Resolver    *net.Resolver `json:"-"` // the one that Resolve used; dialling and SRV polling keep to it

	MinPoolSize      int
	MaxPoolSize      int // 0: unlimited
	MaxConnecting    int
	MaxIdleTime      time.Duration // 0: none
	WaitQueueTimeout time.Duration // 0: none

	ServerSelectionTimeout time.Duration
	ServerSelectionTryOnce bool // true unless the URI turns it off; only for a single-threaded scan
	LocalThreshold         time.Duration
	ConnectTimeout         time.Duration // 0: none
	SocketTimeout          time.Duration // 0: none
	HeartbeatFrequency     time.Duration
	MonitoringMode         string // auto, stream or poll

	MaxAdaptiveRetries  int
	OverloadRetargeting bool

	Compressors []string // snappy, zlib and zstd, in order of preference
	ZlibLevel   int      // -1: zlib's default

	Username      string
	Password      string `json:"-"`
	AuthSource    string // empty only if the URI has no account
	AuthMechanism string // ScramSHA1, ScramSHA256, X509, or empty to negotiate SCRAM

	TLS   TLS
	SOCKS SOCKS

	// Locate, if set, says where to dial an address, and which name the certificate there must have.
	Locate func(address string) (target, name string) `json:"-"`

	// Ignored names the options that were given but belong in the
	// application's own URI, such as w and readPreference.
	Ignored []string
	// Foreign names those of other drivers and tools, which were passed over.
	Foreign []string

	redacted    string
	given       map[string]string // decoded values by canonical option name
	keyPassword string
	files       *tlsfiles.Reloader // nil without TLS; shared with the copy that Resolve makes
}

// SOCKS holds the proxy* options. With no Host, connections are made directly.
type SOCKS struct {
	Host     string
	Port     int // 0: the standard one
	Username string
	Password string `json:"-"`
}

// TLS holds the tls* options.
type TLS struct {
	Enabled bool
	CAFile  string // empty: the system's authorities
	// CertificateFile and KeyFile are the same path under tlsCertificateKeyFile.
	CertificateFile string
	KeyFile         string

	// Presented, if set, takes the place of those files.
	Presented *tls.Certificate `json:"-"`

	AllowInvalidCertificates bool
	AllowInvalidHostnames    bool
	DisableRevocationCheck   bool
	DisableOCSPEndpointCheck bool

	// OnBadRenewal, if set, is called once for each fault in files that were good
	// before. Connections carry on with the last good contents.
	OnBadRenewal func(error) `json:"-"`
}

func defaults() *Options {
	return &Options{
		AppName:                "mongoroute",
		SRVService:             "mongodb",
		MaxPoolSize:            100,
		MaxConnecting:          2,
		ServerSelectionTimeout: 30 * time.Second,
		ServerSelectionTryOnce: true,
		LocalThreshold:         selector.DefaultLocalThreshold,
		ConnectTimeout:         10 * time.Second,
		HeartbeatFrequency:     10 * time.Second,
		MonitoringMode:         "auto",
		MaxAdaptiveRetries:     2,
		ZlibLevel:              -1,
		given:                  map[string]string{},
	}
}

// Redacted returns the URI with its passwords replaced by xxxxx.
func (o *Options) Redacted() string { return o.redacted }

// String is Redacted, so that printing an Options is safe.
func (o Options) String() string { return o.redacted }

// GoString is Redacted, so that %#v is safe too.
func (o Options) GoString() string { return o.redacted }

// Warning is about options that were given and have no effect.
type Warning struct{ Text, Options string }

// Warnings returns what whoever wrote the URI must be told.
func (o *Options) Warnings() (warnings []Warning) {
	if len(o.Ignored) > 0 {
		warnings = append(warnings, Warning{"these URI options have no effect here; set them in the application's URI", strings.Join(o.Ignored, ", ")})
	}
	if len(o.Foreign) > 0 {
		warnings = append(warnings, Warning{"these URI options belong to other drivers or tools, and have no effect here", strings.Join(o.Foreign, ", ")})
	}
	return warnings
}

// HasAccount reports whether the proxy has an account to log in with.
func (o *Options) HasAccount() bool { return o.Username != "" || o.AuthMechanism == X509 }

// LocatePaths replaces the path of each TLS file and socket with what locate makes of it.
func (o *Options) LocatePaths(locate func(string) string) {
	for _, path := range []*string{&o.TLS.CAFile, &o.TLS.CertificateFile, &o.TLS.KeyFile} {
		if *path != "" {
			*path = locate(*path)
		}
	}
	o.followTLSFiles()
	for i, host := range o.Hosts {
		if wire.IsSocket(host) {
			o.Hosts[i] = locate(host)
		}
	}
}

func (o *Options) has(option string) bool {
	_, ok := o.given[option]
	return ok
}

// SetsMaxPoolSize reports whether maxPoolSize was written, and is not just the default.
func (o *Options) SetsMaxPoolSize() bool { return o.has("maxPoolSize") }

// SetsMaxConnecting is the same for maxConnecting.
func (o *Options) SetsMaxConnecting() bool { return o.has("maxConnecting") }
