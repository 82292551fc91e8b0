package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// rig is a cluster with two loops, whose servers and routers are the test. It runs in a
// synctest bubble, so its time is not real, and passes only while everything waits.
type rig struct {
	*testing.T
	*Cluster
	servers *fakeServers
	routers []*fakeRouter

	mu    sync.Mutex
	told  []string // what the routers have been told to do
	calls []call   // that await their replies
}

// call is one of the proxy's own commands.
type call struct {
	body   bson.Raw
	server string
	reply  func(bson.M)
}

func (c call) name() string { return c.body.Index(0).Key() }

const setURI = `uri: "mongodb://a:1,b:1,c:1/?replicaSet=rs"`

// scenario runs a subtest on a cluster with these settings, at first with a:1 as the primary of three.
func scenario(t *testing.T, name, settings string, test func(*rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r, cfg := &rig{T: t}, parse(t, settings)
			began := time.Now().Add(-time.Hour)
			loops := []transport.Loop{&fakeLoop{began: began, tasks: make(chan func(), 1024)}, &fakeLoop{began: began, tasks: make(chan func(), 1024)}}
			in := NewInstance(loops, new(buffer.Pool), zap.NewNop())
			defer in.Background.Wait()
			defer in.Cancel()
			in.Config.Store(cfg)
			for _, loop := range loops {
				go loop.(*fakeLoop).run(in.Ctx)
			}
			r.Cluster = New(in, &cfg.Clusters[0], func(*Cluster, int) Router {
				r.routers = append(r.routers, &fakeRouter{rig: r, first: len(r.routers) == 0})
				return r.routers[len(r.routers)-1]
			})
			r.servers = newFakeServers(replicaSet(primary("a:1", 1), secondary("b:1"), secondary("c:1")))
			r.Use(r.NewDeployment(cfg.Clusters[0].Upstream, r.servers, r.servers))
			synctest.Wait()
			test(r)
		})
	})
}

func parse(t *testing.T, settings string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("test", fmt.Appendf(nil, `{clusters: [{name: main, %s}], listeners: [{address: "127.0.0.1:1"}]}`, settings))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func primary(address string, election byte) sdam.Server {
	return sdam.Server{Address: address, Type: sdam.RSPrimary, ElectionID: bson.ObjectID{11: election}, Hosts: []string{"a:1", "b:1", "c:1"}}
}

func secondary(address string) sdam.Server {
	return sdam.Server{Address: address, Type: sdam.RSSecondary}
}

func unknown(address string) sdam.Server { return sdam.Server{Address: address} }

func replicaSet(servers ...sdam.Server) *sdam.Description {
	d := &sdam.Description{Type: sdam.ReplicaSetNoPrimary, SetName: "rs", Servers: servers}
	if slices.ContainsFunc(servers, func(s sdam.Server) bool { return s.Type == sdam.RSPrimary }) {
		d.Type = sdam.ReplicaSetWithPrimary
	}
	return d
}

// discover has the monitors find these members.
func (r *rig) discover(servers ...sdam.Server) {
	r.servers.description.Store(replicaSet(servers...))
	r.Refresh()
	synctest.Wait()
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) onLoop(loop int, task func()) {
	r.Instance.Loops[loop].Post(task)
	synctest.Wait()
}

// briefly returns a context for a wait that the test expects may not end.
func (r *rig) briefly() context.Context {
	ctx, cancel := context.WithTimeout(r.Ctx, time.Second)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = append(r.told, fmt.Sprintf(format, args...))
}

// wantTold compares what the routers have been told since it was last called.
func (r *rig) wantTold(want ...string) {
	r.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.told, want) {
		r.Errorf("the routers were told %q, and not %q", r.told, want)
	}
	r.told = nil
}

// takeCalls returns the commands that have been sent since it was last called.
func (r *rig) takeCalls() []call {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	calls := r.calls
	r.calls = nil
	return calls
}

// onlyCall returns the one command that has been sent, which must have this name.
func (r *rig) onlyCall(name string) call {
	r.Helper()
	calls := r.takeCalls()
	if len(calls) != 1 || calls[0].name() != name {
		r.Fatalf("the commands are %v, where one %s is due", calls, name)
	}
	return calls[0]
}

func (r *rig) wantNoCall() {
	r.Helper()
	if calls := r.takeCalls(); len(calls) > 0 {
		r.Errorf("%v was sent, where nothing is due", calls[0].body)
	}
}

// wantError takes an empty text for no error.
func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v, and not %q", err, text)
	}
}

func marshal(document any) bson.Raw {
	b, err := bson.Marshal(document)
	if err != nil {
		panic(err)
	}
	return b
}

type fakeLoop struct {
	transport.Loop
	began time.Time
	tasks chan func()
}

type fakeTimer struct{ *time.Timer }

func (t fakeTimer) Stop() { t.Timer.Stop() }

func (l *fakeLoop) Now() time.Duration { return time.Since(l.began) }

func (l *fakeLoop) Post(task func()) { l.tasks <- task }

func (l *fakeLoop) After(delay time.Duration, task func()) transport.Timer {
	return fakeTimer{time.AfterFunc(delay, func() { l.Post(task) })}
}

func (l *fakeLoop) run(ctx context.Context) {
	for {
		select {
		case task := <-l.tasks:
			task()
		case <-ctx.Done():
			return
		}
	}
}

// fakeServers is a deployment's topology and network.
type fakeServers struct {
	Topology
	Network
	description atomic.Pointer[sdam.Description]
	interrupted []string
	probes      []func(error)
}

func newFakeServers(d *sdam.Description) *fakeServers {
	s := new(fakeServers)
	s.description.Store(d)
	return s
}

func (s *fakeServers) Description() *sdam.Description { return s.description.Load() }

func (s *fakeServers) RequestCheck() {}

func (s *fakeServers) Watch(context.Context, func()) {}

func (s *fakeServers) Interrupt(address string, _ error) {
	s.interrupted = append(s.interrupted, address)
}

func (s *fakeServers) Probe(_ context.Context, _ string, done func(error)) {
	s.probes = append(s.probes, done)
}

// fakeRouter belongs to its loop. Only the first notes what all are told.
type fakeRouter struct {
	Router
	rig      *rig
	first    bool
	running  int
	requests []status.Request
	ended    func(id string, err error) // of the latest Cancel
}

func (rt *fakeRouter) Adopt(*View) {}

func (rt *fakeRouter) Running() int { return rt.running }

func (rt *fakeRouter) Requests(*status.Filter, bool) []status.Request { return rt.requests }

func (rt *fakeRouter) Cancel(_ *status.Filter, _ []*session.Transaction, ended func(string, error)) []status.Request {
	rt.ended = ended
	return rt.requests
}

func (rt *fakeRouter) Evacuate(m *Member, all bool) {
	if rt.first {
		rt.rig.note("evacuate %s, all: %v", m.Address, all)
	}
}

func (rt *fakeRouter) CloseClientsOf(u *User, password uint16) {
	if rt.first {
		rt.rig.note("close %s before password %d", u.Name.User, password)
	}
}

func (rt *fakeRouter) CallWhile(_ context.Context, as *User, body []byte, server string, callback func([]byte)) {
	rt.Call(as, body, server, callback)
}

func (rt *fakeRouter) Call(_ *User, body []byte, server string, callback func([]byte)) {
	r := rt.rig
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, call{body, server, func(reply bson.M) {
		r.onLoop(slices.Index(r.routers, rt), func() { callback(marshal(reply)) })
	}})
}
