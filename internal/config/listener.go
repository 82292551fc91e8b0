package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/tlsfiles"
	"github.com/mongoroute/mongoroute/selector"
)

// PresentReplicaSet is the value of Listener.Present that is not the default.
const PresentReplicaSet = "replicaSet"

// RoleSecondary is that of Listener.Role.
const RoleSecondary = "secondary"

// Listener is one address that clients connect to.
type Listener struct {
	Address string `key:"address,required"`
	// Cluster is always one cluster's exact Name after loading.
	Cluster string `key:"cluster"`

	Present   string `key:"present" default:"mongos" enum:"mongos|replicaSet"`
	SetName   string `key:"setName"`   // the upstream's if empty
	Advertise string `key:"advertise"` // the bound address if empty
	Role      string `key:"role" default:"primary" enum:"primary|secondary"`

	ReadPreference *ReadPreference `key:"readPreference"`
	ReadYourWrites bool            `key:"readYourWrites" default:"false"`
	ReadOnly       bool            `key:"readOnly" default:"false"`

	TLS              *TLS     `key:"tls"`
	Compressors      []string `key:"compressors" default:"snappy,zstd,zlib" enum:"snappy|zlib|zstd"`
	AcceptSharedRisk bool     `key:"acceptSharedRisk" default:"false"`

	ProxyProtocolFrom []string `key:"proxyProtocolFrom"`
	ReusePort         bool     `key:"reusePort" default:"false"`

	// Network ("tcp" or "unix") and Addr are Address as net.Listen takes it.
	Network string
	Addr    string
	// PresentIsWritten says that the proxy shows itself as Present even in front of a standalone.
	PresentIsWritten bool
	// Balancers is ProxyProtocolFrom, parsed.
	Balancers []netip.Prefix
	// Primary is the index of the listener that stands as the primary of this one's set, which may be itself.
	Primary int
}

func (l *Listener) validate(d *decoder) {
	var err error
	l.Network, l.Addr, err = parseAddress(l.Address, d.from)
	if err != nil {
		d.failf(&l.Address, "%v", err)
		return
	}
	l.PresentIsWritten = !d.defaulted[&l.Present]
	l.checkPresent(d)
	if l.Role == RoleSecondary {
		l.preferSecondaries()
	}
	l.Balancers = parseRanges(d, &l.ProxyProtocolFrom)
	if l.Network == "unix" && (l.ReusePort || len(l.Balancers) > 0) {
		d.failf(&l.Address, "is a Unix socket, and reusePort and proxyProtocolFrom are for TCP: remove them")
	}
}

func (l *Listener) checkPresent(d *decoder) {
	switch {
	case l.Present != PresentReplicaSet && (l.SetName != "" || l.Advertise != ""):
		d.failf(&l.Address, "has setName or advertise, which only a replica set shows: add present: replicaSet, or remove them")
	case l.Present != PresentReplicaSet && l.Role == RoleSecondary:
		d.failf(&l.Role, "is for a member of a replica set: add present: replicaSet, or use readPreference for a plain reader port")
	case l.Advertise != "":
		var err error
		l.Advertise, err = hostPort(l.Advertise)
		if err != nil {
			d.failf(&l.Advertise, "%v", err)
		} else if IsWildcard(l.Advertise) || strings.HasSuffix(l.Advertise, ":0") {
			d.failf(&l.Advertise, "is no address that a client could connect to: name a host and a port, as in proxy.example.com:27017")
		}
	case l.Present == PresentReplicaSet && l.Network == "tcp" && IsWildcard(l.Addr):
		d.failf(&l.Present, "replicaSet must tell clients one address, and this listener has every interface: add advertise: HOST:PORT, or --advertise")
	}
}

// preferSecondaries is for old drivers, which tell a secondary nothing of their read preference.
func (l *Listener) preferSecondaries() {
	l.ReadPreference = cmp.Or(l.ReadPreference, new(ReadPreference))
	if l.ReadPreference.Document == nil {
		l.ReadPreference.Document = selector.ReadPreference{Mode: selector.SecondaryPreferred}.Document()
	}
}

// ReadPreference applies to the reads of a listener or a rule that name none.
type ReadPreference struct {
	Mode string `key:"mode" default:"primary" enum:"primary|primaryPreferred|secondary|secondaryPreferred|nearest"`
	// Tags holds tag sets as a URI's readPreferenceTags does: "dc:east,use:reports", or "" for any.
	Tags                []string `key:"tags"`
	MaxStalenessSeconds int      `key:"maxStalenessSeconds" default:"-1" min:"-1"`

	MaxLag time.Duration `key:"maxLag" min:"1s" max:"1m"`

	// Document is the value of $readPreference, or nil for primary.
	Document []byte
	// FirstTags is the first of Tags, parsed.
	FirstTags map[string]string
}

func (*ReadPreference) loneKey() string { return "mode" }

func (r *ReadPreference) limitsLag() bool { return r != nil && r.MaxLag != 0 }

func (r *ReadPreference) validate(d *decoder) {
	switch preference, err := uri.ReadPreference(r.Mode, r.Tags, int64(r.MaxStalenessSeconds)); {
	case err != nil:
		d.failf(r, "%v", err)
	case preference.Mode != selector.Primary:
		r.Document = preference.Document()
		if len(preference.TagSets) > 0 {
			r.FirstTags = preference.TagSets[0]
		}
	}
}

// TLS is a listener's certificate, and what it asks of clients.
type TLS struct {
	Certificate string `key:"certificate,required" as:"path"`
	Key         string `key:"key" as:"path"` // Certificate's file if empty
	ClientCA    string `key:"clientCA" as:"path"`
	MinVersion  string `key:"minVersion" default:"1.2" enum:"1.0|1.1|1.2|1.3"`

	Source             *tlsfiles.Reloader `json:"-"`
	asksForCertificate bool               // also with no ClientCA
}

var tlsVersions = map[string]uint16{"1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}

func (t *TLS) validate(d *decoder) {
	t.follow()
	if _, err := t.Source.Config(); err != nil {
		d.failf(&t.Certificate, "%v", err)
	}
}

func (t *TLS) follow() {
	t.Source = &tlsfiles.Reloader{
		Certificate: tlsfiles.File{Path: t.Certificate},
		Key:         tlsfiles.File{Path: t.keyFile()},
		CA:          tlsfiles.File{Path: t.ClientCA},
		Parse:       t.parse,
		MinInterval: time.Second, // so that a burst of connections is not a burst of file reads
	}
	_, _ = t.Source.Config() // so that these contents stay in use if a renewal fails; validate reports a fault
}

func (t *TLS) keyFile() string { return cmp.Or(t.Key, t.Certificate) }

func (t *TLS) parse(certificate, key, clientCA []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a PEM certificate and its unencrypted key: %w", t.Certificate, t.keyFile(), err)
	}
	// Small first records help a browser draw sooner; here they only cost time.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tlsVersions[t.MinVersion], DynamicRecordSizingDisabled: true}
	if t.asksForCertificate {
		config.ClientAuth = tls.RequestClientCert
	}
	if t.ClientCA != "" {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(clientCA) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.ClientCA)
		}
	}
	return config, nil
}
