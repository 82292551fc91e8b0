package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/topolog"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// Router is a cluster's side on one loop. Its methods are called on that loop.
type Router interface {
	// Adopt moves the loop on to a view, unless it has a later one.
	Adopt(*View)
	// Dial starts to connect a place in the member's pool.
	Dial(*Member, *pool.Conn) pool.Link
	// Call runs one of the proxy's own commands, on the given server if there is
	// one. callback gets the reply's body, valid during the call, exactly once.
	Call(as *User, body []byte, server string, callback func(reply []byte))
	// CallWhile is Call for a command that is given up when ctx ends. callback may then not be called.
	CallWhile(ctx context.Context, as *User, body []byte, server string, callback func(reply []byte))
	// Evacuate takes from a replaced primary the requests that can go to another, or all of them.
	Evacuate(m *Member, all bool)
	// Drain reports whether a deployment that has been replaced still has requests.
	Drain(*Deployment) (busy bool)
	// CloseClientsOf closes those of a user's clients that logged in with a password before the given one.
	CloseClientsOf(u *User, password uint16)
	// CancelHousekeeping ends the proxy's own command of that name, and calls ended as Cancel does.
	CancelHousekeeping(name string, ended func(error))
	// Running counts the requests that a pause waits for.
	Running() int
	// Requests lists the clients' requests that the filter admits. With harmed set, it lists only those that a step-down would fail.
	Requests(f *status.Filter, harmed bool) []status.Request
	// Cancel ends the requests that the filter admits, or that belong to one of the transactions.
	// It calls ended once for each that it returns, when no server runs it any more or that cannot be known.
	Cancel(f *status.Filter, transactions []*session.Transaction, ended func(id string, err error)) []status.Request
	// Killed follows a kill that went through another instance.
	Killed(kill *command.Kill, by uint64)
	// Count adds to the loop's counters.
	Count([]replay.Tally)
	// FlushSamples brings the cluster's Activity up to date.
	FlushSamples()
	// Report adds the loop's counters and clients to a report.
	Report(*Report)
}

// Cluster is what a listener's clients are routed to. It turns each topology
// snapshot into a View, and hands that to its Router on each loop.
type Cluster struct {
	Instance  *Instance
	Name      string
	Log       *zap.Logger
	Routers   []Router // by loop
	Anonymous *User    // clients that have not logged in
	Directory *Directory
	Ctx       context.Context // ends when the cluster is closed
	cancel    context.CancelFunc

	HeldRequests, HeldBytes atomic.Int64
	HeldSmallBytes          atomic.Int64 // of those, in messages whose senders cannot be slowed
	RefusedClients          atomic.Uint64
	Timeline                status.Timeline
	Activity                activity.Recorder

	transactionCheck transactionCheck
	readiness        readiness

	mu   sync.Mutex // held while a view is made
	view atomic.Pointer[View]
	hold switchoverHold
}

// New returns a cluster that has no deployment yet.
func New(in *Instance, cfg *config.Cluster, newRouter func(c *Cluster, loop int) Router) *Cluster {
	c := &Cluster{Instance: in, Name: cfg.Name, Log: in.Log.With(zap.String("cluster", cfg.Name)), Anonymous: in.newUser()}
	c.Ctx, c.cancel = context.WithCancel(in.Ctx)
	c.Directory = newDirectory(c, &cfg.Auth)
	empty := &View{Config: cfg, Rules: rules.NewSet(cfg.Rules, nil), Description: new(sdam.Description), AdvertisedLimits: hello.Default}
	empty.Discovered, empty.Selectable = empty.Description, empty.Description
	empty.Version.ProcessID = in.processID
	c.followCompare(empty, nil, cfg.Compare)
	c.view.Store(empty)
	for loop := range in.Loops {
		c.Routers = append(c.Routers, newRouter(c, loop))
	}
	return c
}

// View returns the latest view.
func (c *Cluster) View() *View { return c.view.Load() }

// Use makes d the cluster's first deployment.
func (c *Cluster) Use(d *Deployment) {
	c.change(func(v *View) { v.Deployment = d })
	d.stopLogging = d.logEvents()
	d.start()
}

// Refresh brings the view up to date with the topology.
func (c *Cluster) Refresh() {
	if v := c.View(); v.Discovered != v.Deployment.Topology.Description() {
		c.change(func(*View) {})
	}
}

// StartLeaving has drivers that know another instance prefer that.
func (c *Cluster) StartLeaving() { c.change(func(v *View) { v.Leaving = true }) }

// StartDraining makes hello report that the proxy is shutting down.
func (c *Cluster) StartDraining() { c.change(func(v *View) { v.Draining = true }) }

// Remove makes hello report that a listener is shutting down.
func (c *Cluster) Remove(l *Listener) {
	l.Removed.Store(true)
	c.change(func(v *View) { v.Version.Counter++ })
}

// Retire closes a cluster that has no client left, once the writes that outlive their clients have ended.
func (c *Cluster) Retire() {
	ctx, cancel := context.WithTimeout(c.Ctx, c.Instance.Config.Load().Shutdown.Timeout)
	defer cancel()
	_ = c.Instance.poll(ctx, func() bool { // past the timeout they are cut off, as at a shutdown
		var left status.Activity
		return c.List(new(status.Filter), false, &left) != nil || len(left.Requests) == 0
	})
	c.Close()
	c.Log.Info("the cluster is closed")
}

// Close ends the cluster's discovery and its connections.
func (c *Cluster) Close() {
	c.cancel()
	c.change(func(*View) {})
}

// change publishes a view with edit's changes and the latest topology.
func (c *Cluster) change(edit func(*View)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.View()
	next := *old
	next.Sequence++
	edit(&next)
	d := next.Deployment
	if d == nil {
		return
	}
	next.Discovered = d.Topology.Description()
	if c.Ctx.Err() != nil {
		next.Discovered = new(sdam.Description)
	}
	next.Description = d.withHidden(old, next.Discovered)
	next.Selectable = next.withoutExcluded()
	next.Members = d.membersOf(&next)
	c.Instance.replaceMembers(old.Members, next.Members)
	next.AdvertisedLimits = lowestLimits(next.Members, old.AdvertisedLimits)
	next.identity = identityOf(old.identity, d.Options, next.Discovered)
	if next.AdvertisedLimits != old.AdvertisedLimits || next.identity != old.identity || next.Leaving != old.Leaving || next.Draining != old.Draining {
		next.Version.Counter++
	}
	c.Timeline.Observe(next.Description, time.Now())
	next.noteTerms()
	c.noteElection(&next)
	c.view.Store(&next)
	c.postToAll(func(rt Router) { rt.Adopt(&next) })
	d.followPrimary(next.Discovered)
	if len(next.Discovered.Servers) == 0 && len(old.Members) > 0 && d.Ctx.Err() == nil {
		c.Instance.Background.Go(func() { c.reseed(d) })
	}
}

func (c *Cluster) post(loop int, task func(Router)) {
	c.Instance.Loops[loop].Post(func() { task(c.Routers[loop]) })
}

func (c *Cluster) postToAll(task func(Router)) {
	for loop := range c.Routers {
		c.post(loop, task)
	}
}

func (c *Cluster) publish(e sdam.Event) {
	for s := range c.Instance.subscribers.Range {
		(*s.(*Subscriber))(c.Name, e)
	}
}

func (c *Cluster) logEvent(e sdam.Event) {
	level := zap.InfoLevel
	if topolog.IsWarning(e) {
		level = zap.WarnLevel
	}
	if line, ok := topolog.Line(e); ok && c.Ctx.Err() == nil {
		c.Log.Log(level, line)
	}
}
