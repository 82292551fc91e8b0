package cluster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// Topology is the part of *sdam.Topology that the request path uses.
type Topology interface {
	Description() *sdam.Description
	RequestCheck()
	ReportError(sdam.AppError)
	Interrupt(address string, cause error)
}

// Network is the blocking work of a deployment, which a simulation replaces.
// Only Open blocks its caller.
type Network interface {
	// Watch calls changed after each new snapshot, until ctx ends.
	Watch(ctx context.Context, changed func())
	// Connect dials, shakes hands and logs in, and tells discovery how that went.
	Connect(ctx context.Context, d Dial)
	// Open is Connect with no login, for a goroutine. It also returns the reply to the handshake.
	Open(ctx context.Context, address string, generation uint64) (*wire.Conn, []byte, error)
	// Probe says, once, whether a server answers on a new connection before ctx ends.
	Probe(ctx context.Context, address string, done func(error))
}

// Dial asks for a connection to a server. It ends on Loop, in one of its two callbacks.
type Dial struct {
	Loop       transport.Loop
	Address    string
	Name       string          // by which the server's operations on it can be found, or empty
	Credential auth.Credential // nil for no login
	Account    *auth.Account   // whom Credential must log in as, or nil
	Generation uint64          // of the server's pool
	// AsksAccess has Connected's Greeting say whether the server demands logins.
	AsksAccess bool
	Connected  func(transport.Conn, Greeting) transport.Handler
	Failed     func(error)
}

// Greeting is what a new connection has found out.
type Greeting struct {
	Hello        []byte // the server's reply
	DemandsLogin bool
}

// Deployment is the servers behind one URI, and what the proxy keeps about them.
type Deployment struct {
	Options       *uri.Options
	Topology      Topology
	Network       Network
	Clock         *route.Clock         // nil unless it has replaced another
	FormerStreams *route.FormerStreams // likewise
	Memory        *Memory
	Ctx           context.Context // ends when the deployment is no longer used

	cluster *Cluster
	account auth.Credential // of the URI; nil if it has none
	cancel  context.CancelFunc

	// Only the deployment in use has its events logged: another's discovery would read like an outage.
	logEvents   func() (stop func())
	stopLogging func()

	sharedAccount *auth.Account
	accountLabel  string

	advice      atomic.Pointer[string]
	movedFrom   peers.Set // the other cluster that it has replaced, if any
	reseededFor string    // why the one before it had no server left

	// Guarded by Cluster.mu.
	hidden     []hiddenMember
	members    map[string]*Member
	primary    *Member // the latest known, kept through an election
	primaryRTT time.Duration
	election   bson.ObjectID // of that primary
}

const resolveTimeout = 30 * time.Second

// Discover prepares a deployment. Only a mongodb+srv URI, or learning addresses, makes it do I/O.
func (c *Cluster) Discover(cfg *config.Cluster) (*Deployment, error) {
	ctx, cancel := context.WithTimeout(c.Instance.Ctx, resolveTimeout)
	defer cancel()
	book, err := dial.NewAddressBook(ctx, cfg.Upstream, cfg.AddressMap, cfg.LearnAddresses)
	if err != nil {
		return nil, err
	}
	options := book.Options
	settings, err := dial.Topology(ctx, options)
	if err != nil {
		return nil, err
	}
	live, err := sdam.New(settings)
	if err != nil {
		return nil, err
	}
	for _, warning := range options.Warnings() {
		c.Log.Warn(warning.Text, zap.String("options", warning.Options))
	}
	network := &sockets{cluster: c, options: options, topology: live, book: book}
	d := c.NewDeployment(options, live, network)
	d.logEvents = func() func() { return live.Subscribe(c.logEvent) }
	c.Instance.Background.Go(func() { network.watchForRebuild(d) })
	c.Instance.Background.Go(func() { d.watchAddresses(book) })
	return d, nil
}

// NewDeployment returns a deployment that has not started.
func (c *Cluster) NewDeployment(options *uri.Options, t Topology, n Network) *Deployment {
	d := &Deployment{cluster: c, Options: options, account: auth.FromURI(options), Topology: t, Network: n, Memory: newMemory()}
	d.logEvents = func() func() { return func() {} }
	d.accountLabel = auth.Name{DB: options.AuthSource, User: options.Username}.String()
	d.sharedAccount = sharedAccountOf(options, &c.View().Config.Auth)
	d.Ctx, d.cancel = context.WithCancel(c.Ctx)
	return d
}

// SameServers reports whether two deployments are one cluster under two URIs. Only those share their Memory.
func (d *Deployment) SameServers(other *Deployment) bool { return d.Memory == other.Memory }

// whileConnecting bounds a step of a new connection.
func (d *Deployment) whileConnecting(ctx context.Context) (context.Context, context.CancelFunc) {
	return connectContext(ctx, d.Options)
}

func (d *Deployment) start() { d.Network.Watch(d.Ctx, d.changed) }

// changed follows the topology. A deployment that has been replaced still has requests to take from a silent primary.
func (d *Deployment) changed() {
	c := d.cluster
	if c.View().Deployment == d {
		c.Refresh()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	d.followPrimary(d.Topology.Description())
}

// FirstContactWait bounds how long start-up and a reload wait for the servers' first answers.
const FirstContactWait = 2 * time.Second

// AwaitFirstContact gives the members until the deadline to answer or fail.
func (d *Deployment) AwaitFirstContact(deadline time.Time) {
	for time.Now().Before(deadline) && slices.ContainsFunc(d.Topology.Description().Servers, unchecked) {
		time.Sleep(pollInterval)
	}
}

func unchecked(s sdam.Server) bool { return !s.Type.Known() && s.Err == nil }

// membersOf returns a member for each server of the view that is being made.
func (d *Deployment) membersOf(v *View) []*Member {
	servers := v.Description.Servers
	members, byAddress := make([]*Member, len(servers)), make(map[string]*Member, len(servers))
	for i := range servers {
		m := d.members[servers[i].Address]
		if m == nil {
			m = newMember(d, servers[i].Address)
		}
		m.Pool.SetLimits(poolLimits(d.Options, v.Config))
		if servers[i].Type.DataBearing() {
			m.advertised = hello.Of(&servers[i])
		}
		members[i], byAddress[m.Address] = m, m
	}
	d.members = byAddress
	return members
}
