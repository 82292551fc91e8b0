package config

import "time"

// The values of Auth.Mode.
const (
	AuthNone   = "none"
	AuthLookup = "lookup"
	AuthUsers  = "users"
	AuthShared = "shared"
)

// Auth says how a cluster's clients log in, and who they are upstream.
type Auth struct {
	// Mode is always set after loading.
	Mode  string `key:"mode" enum:"none|lookup|users|shared"`
	Users []User `key:"users"`
	// IdleTimeout is how long a user's connections outlast its last client.
	IdleTimeout time.Duration `key:"idleTimeout" default:"1m" min:"1ms"`
	// PasswordGrace is how long, in mode lookup, clients outlast a change of their password.
	PasswordGrace time.Duration `key:"passwordGrace" default:"1h" min:"0s"`
}

// User is an account that clients may log in as, in mode users.
type User struct {
	Name     string `key:"name,required"`
	Database string `key:"database" default:"admin"`
	Password Secret `key:"password,required"`
}

// ClientsLogIn reports whether a client has no rights until it has logged in.
func (a *Auth) ClientsLogIn() bool { return a.Mode == AuthLookup || a.Mode == AuthUsers }

func (c *Cluster) checkAuth(d *decoder) {
	a, hasAccount := &c.Auth, c.Upstream.HasAccount()
	if a.Mode == "" {
		a.Mode = AuthNone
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
		d.failf(&a.Mode, "none does not use the URI's account: remove it, or choose lookup or shared")
	}
	first := map[[2]string]*User{}
	for i := range a.Users {
		u := &a.Users[i]
		if other := first[[2]string{u.Database, u.Name}]; other != nil {
			d.failf(&u.Name, "the user on line %d has this name and database too: remove one", d.lineOf(&other.Name))
		}
		first[[2]string{u.Database, u.Name}] = u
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
