package e2e

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const balancerWarning = "leads to several members"

// startSeedBalancer passes connections in turn to the targets, as a Kubernetes Service does.
func startSeedBalancer(t *testing.T, targets ...string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for turn := 0; ; turn++ {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", targets[turn%len(targets)])
			if err != nil {
				_ = near.Close()
				continue
			}
			go pipe(near, far)
			go pipe(far, near)
		}
	}()
	return listener.Addr().String()
}

func startLearning(t *testing.T, seed string) *app {
	return startProxy(t, proxyOptions{uri: "mongodb://" + seed + "/?replicaSet=rs0" + longTimeouts, cluster: "learnAddresses: true", admin: true})
}

func tunnelsAreNotBalancers(t *testing.T, set failoverSet) {
	members := set.Members()
	seed := startSeedBalancer(t, members[0].Address, members[1].Address, members[2].Address)
	a := startLearning(t, seed)
	a.awaitLog(balancerWarning)
	survivesAKill(t, set, a)
	set.settle(t)
	equal(t, "warnings", strings.Count(a.proxy.Log(), balancerWarning), 1)
	output, err := runCheck(t, "--learn-addresses", "--upstream", "mongodb://"+seed+"/?replicaSet=rs0")
	must(t, err)
	mentions(t, output, balancerWarning, seed)

	seed = startSeedBalancer(t, startTunnels(t, set).seeds...)
	for _, flag := range []string{"--learn-addresses=true", "--learn-addresses=false"} {
		output, err = runCheck(t, flag, "--upstream", "mongodb://"+seed+"/?replicaSet=rs0")
		equal(t, "check fails where the members' names lead nowhere", err != nil, true)
		mentions(t, output, balancerWarning, seed)
	}
}

func tunnelsMayProveToBeBalancers(t *testing.T, set failoverSet) {
	primary := set.primary(t)
	front := mongotest.Use(t, mongotest.StartRelay, primary.Address)
	a := startLearning(t, front.Address)
	awaitCount(t, "members", 3, func() int { return len(a.cluster().Members) })
	others := set.others(primary)
	front.Redirect(startSeedBalancer(t, others[0].Address, others[1].Address, primary.Address))
	c := a.dial()
	c.ok(insertOf(numbered(1)...)...) // on the pool's first connection, while the monitor keeps its own
	a.awaitLog(balancerWarning)
	c.ok(failoverIncrement(0)...)
	equal(t, "v", c.value(0), 1)
}

func tunnelsMayLeadElsewhere(t *testing.T, set failoverSet) {
	var seeds []string
	var fronts []*mongotest.Relay
	behind := startTunnels(t, set).seeds
	for _, seed := range behind {
		front := mongotest.Use(t, mongotest.StartRelay, seed)
		fronts, seeds = append(fronts, front), append(seeds, front.Address)
	}
	a := startLearning(t, strings.Join(seeds, ","))
	c := a.dial()
	c.ok(insertOf(numbered(1)...)...)
	for i, front := range fronts {
		front.Redirect(behind[(i+1)%len(behind)])
	}
	for _, front := range fronts {
		front.Cut()
	}
	c.ok("find", coll)
	c.ok(failoverIncrement(0)...)
	equal(t, "a tunnel is taken for a balancer", strings.Contains(a.proxy.Log(), balancerWarning), false)
}
