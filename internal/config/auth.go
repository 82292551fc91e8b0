package config

import (
	"crypto/tls"
	"fmt"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/tlsfiles"
)

// The values of Auth.Mode.
const (
	AuthNone        = "none"
	AuthPassthrough = "passthrough"
	AuthLookup      = "lookup"
	AuthUsers       = "users"
	AuthShared      = "shared"
)

// Auth says how a cluster's clients log in, and who they are upstream.
type Auth struct {
	// Mode is always set after loading.
	Mode  string `key:"mode" enum:"none|lookup|users|shared|passthrough"`
	Users []User `key:"users"`
	// Certificates are the files of the clients that log in by X.509, each with its key.
	Certificates []string `key:"certificates" as:"path"`
	// IdleTimeout is how long a user's connections outlast its last client.
	IdleTimeout time.Duration `key:"idleTimeout" default:"1m" min:"1ms"`
	// PasswordGrace is how long clients outlast a change of their password.
	PasswordGrace time.Duration `key:"passwordGrace" default:"1h" min:"0s"`

	// Pairs follow the files of Certificates.
	Pairs []*tlsfiles.Reloader `json:"-"`
}

// User is an account that clients may log in as, in mode users. It is listed twice while its password changes.
type User struct {
	Name     string `key:"name,required"`
	Database string `key:"database" default:"admin"`
	Password Secret `key:"password,required"`
}

// ClientsLogIn reports whether a client has no rights until it has logged in.
func (a *Auth) ClientsLogIn() bool { return a.Mode == AuthLookup || a.Mode == AuthUsers }

// KeepsUsers reports whether a client that logs in runs as its own user.
func (a *Auth) KeepsUsers() bool { return a.ClientsLogIn() || a.Mode == AuthPassthrough }

// SameLogins reports whether both list the same users, passwords and certificates.
func (a *Auth) SameLogins(other *Auth) bool {
	return slices.Equal(a.Users, other.Users) && slices.Equal(a.Certificates, other.Certificates)
}

// PasswordsOf returns those that a user is listed with.
func (a *Auth) PasswordsOf(database, name string) (passwords []Secret) {
	for _, u := range a.Users {
		if u.Database == database && u.Name == name {
			passwords = append(passwords, u.Password)
		}
	}
	return passwords
}

func (c *Cluster) checkAuth(d *decoder) {
	a, hasAccount := &c.Auth, c.Upstream.HasAccount()
	if a.Mode == "" {
		a.Mode = AuthPassthrough
		if hasAccount {
			a.Mode = AuthLookup
		}
	}
	switch needsAccount := a.Mode == AuthLookup || a.Mode == AuthShared; {
	case len(a.Users) > 0 && a.Mode != AuthUsers:
		d.failf(&a.Users, "is read only in mode users: set auth.mode: users, or remove the list")
	case len(a.Users) == 0 && a.Mode == AuthUsers:
		d.failf(&a.Mode, "users needs a list: add auth.users, each with a name and a password")
	case needsAccount && !hasAccount:
		d.failf(&a.Mode, "%s needs an account: write the URI as mongodb://USER:PASSWORD@HOST", a.Mode)
	case a.Mode == AuthNone && hasAccount:
		d.failf(&a.Mode, "none does not use the URI's account: remove it, or choose another mode")
	}
	a.checkUsers(d)
	c.checkCertificates(d)
}

func (a *Auth) checkUsers(d *decoder) {
	listed := map[[2]string][]*User{}
	for i := range a.Users {
		u := &a.Users[i]
		name := [2]string{u.Database, u.Name}
		switch others := listed[name]; {
		case len(others) == 2:
			d.failf(&u.Name, "the users on lines %d and %d have this name and database too, and a user may have two passwords at most: remove one",
				d.lineOf(&others[0].Name), d.lineOf(&others[1].Name))
		case len(others) == 1 && others[0].Password == u.Password:
			d.failf(&u.Name, "the user on line %d has this name, database and password too: remove one", d.lineOf(&others[0].Name))
		default:
			listed[name] = append(others, u)
		}
	}
}

func (c *Cluster) checkCertificates(d *decoder) {
	a := &c.Auth
	switch {
	case len(a.Certificates) == 0:
		return
	case !a.KeepsUsers():
		d.failf(&a.Certificates, "is not read in mode %s: choose a mode in which clients log in as themselves, or remove the list", a.Mode)
	case !c.Upstream.TLS.Enabled:
		d.failf(&a.Certificates, "needs TLS to the servers: add tls=true to the URI")
	}
	for i, path := range a.Certificates {
		file := tlsfiles.File{Path: path}
		pair := &tlsfiles.Reloader{Certificate: file, Key: file, MinInterval: time.Second, Parse: func(certificate, key, _ []byte) (*tls.Config, error) {
			parsed, err := tls.X509KeyPair(certificate, key)
			if err != nil {
				return nil, fmt.Errorf("%s does not hold a PEM certificate and its unencrypted key: %w", path, err)
			}
			return &tls.Config{Certificates: []tls.Certificate{parsed}}, nil
		}}
		if _, err := pair.Config(); err != nil {
			d.failf(&a.Certificates[i], "%v", err)
		}
		a.Pairs = append(a.Pairs, pair)
	}
}

// askForCertificates lets a listener see the certificates that its cluster's clients may log in with.
func (c *Config) askForCertificates(l *Listener) {
	cluster := c.cluster(l.Cluster)
	if cluster != nil && l.TLS != nil && (len(cluster.Auth.Certificates) > 0 || cluster.Auth.Mode == AuthShared && cluster.Upstream.AuthMechanism == uri.X509) {
		l.TLS.asksForCertificate = true
		l.TLS.follow()
	}
}

// checkSharedRisk keeps the URI's account from whoever can reach a port.
func (c *Config) checkSharedRisk(d *decoder, l *Listener) {
	cluster := c.cluster(l.Cluster)
	if cluster == nil || cluster.Auth.Mode != AuthShared || l.Local() || l.AcceptSharedRisk || l.TLS != nil && l.TLS.ClientCA != "" {
		return
	}
	d.failf(&l.Address, "would give the URI's account to anyone who can reach it, since auth.mode is shared: "+
		"listen on loopback or a Unix socket with no proxyProtocolFrom, demand client certificates with tls.clientCA, or set acceptSharedRisk: true")
}

// Local reports whether only this machine's clients can reach the listener. A balancer brings others.
func (l *Listener) Local() bool {
	return (l.Network == "unix" || IsLoopback(l.Addr)) && len(l.Balancers) == 0
}
