package e2e

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// tunnels are a port-forward to each member, through which the members give names at which nothing listens.
type tunnels struct{ seeds, names []string }

func startTunnels(t *testing.T, set failoverSet) (all tunnels) {
	t.Helper()
	for _, m := range set.Members() {
		relay := mongotest.Use(t, mongotest.StartRelay, m.Address)
		relay.Rewrite("127.0.0.1:", "127.0.0.3:")
		all.seeds, all.names = append(all.seeds, relay.Address), append(all.names, strings.Replace(m.Address, "127.0.0.1:", "127.0.0.3:", 1))
	}
	return all
}

func (all tunnels) uri() string {
	return "mongodb://" + strings.Join(all.seeds, ",") + "/?replicaSet=rs0"
}

func TestMembersBehindTunnels(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"are reached by the line that the errors give", tunnelsByMap},
		{"are learned from the seeds", tunnelsByLearning},
		{"are learned anew when the tunnels change places", tunnelsMayLeadElsewhere},
		{"are not learned from a balancer", tunnelsAreNotBalancers},
		{"are unlearned when a seed proves to be a balancer", tunnelsMayProveToBeBalancers},
		{"fail a getMore without waiting when they are dead", tunnelsShowADeadMember},
		{"are waited for while the tunnel is down", tunnelsThatAreDownShowNothing},
		{"are waited for while the tunnel hangs up on all", tunnelsThatAllHangUpShowNothing},
	})
}

func survivesAKill(t *testing.T, set failoverSet, a *app) {
	c := a.dial()
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	c.ok("find", coll, "$readPreference", prefer("secondary"))
	set.settle(t)
	defer set.kill(t)()
	c.ok(failoverIncrement(0)...)
	equal(t, "v", c.value(0), 1)
}

func tunnelsByMap(t *testing.T, set failoverSet) {
	all := startTunnels(t, set)
	a := startProxy(t, proxyOptions{uri: all.uri(), query: "&serverSelectionTimeoutMS=100", admin: true})
	pair := fmt.Sprintf("%q: %q", all.names[0], all.seeds[0])
	await(t, "advice on all three", func() bool { return strings.Count(a.cluster().Problem, "127.0.0.3") == 3 })
	a.awaitLog("--learn-addresses")
	mentions(t, text(a.dial().run("find", coll), "errmsg"), "cannot be reached", pair)
	output, err := runCheck(t, "--upstream", all.uri())
	equal(t, "check fails", err != nil, true)
	mentions(t, output, pair)

	_, line, _ := strings.Cut(a.cluster().Problem, "add this line to the cluster: ")
	a.options.cluster, a.options.query = line, longTimeouts
	a.reload()
	survivesAKill(t, set, a)
	equal(t, "the problem", a.cluster().Problem, "")
}

func runCheck(t *testing.T, args ...string) (string, error) {
	binary, err := mongotest.BuildProxy()
	must(t, err)
	output, err := exec.CommandContext(bounded(t), binary, append([]string{"check"}, args...)...).CombinedOutput()
	return string(output), err
}

func tunnelsByLearning(t *testing.T, set failoverSet) {
	all := startTunnels(t, set)
	survivesAKill(t, set, startProxy(t, proxyOptions{uri: all.uri() + longTimeouts, env: []string{"MONGOROUTE_LEARN_ADDRESSES=true"}}))
	set.settle(t)
	var mapped []string
	for i := range all.names {
		mapped = append(mapped, "--address-map", all.names[i]+"="+all.seeds[i])
	}
	for _, flags := range [][]string{mapped, {"--learn-addresses"}} {
		if output, err := runCheck(t, append(flags, "--upstream", all.uri())...); err != nil {
			t.Errorf("%v: %s", flags, output)
		}
	}
}

// startSOCKS serves SOCKS5 for user u with password p. It knows one name, and passes its connections to target.
func startSOCKS(t *testing.T, name, target string) (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	exchanges := [][2]string{
		{"\x05\x02\x00\x02", "\x05\x02"},
		{"\x01\x01u\x01p", "\x01\x00"},
		{"\x05\x01\x00\x03" + string(rune(len(name))) + name + "\x69\x89", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"}, // port 27017
	}
	serve := func(client net.Conn) {
		defer client.Close()
		for _, e := range exchanges {
			got := make([]byte, len(e[0]))
			if _, err := io.ReadFull(client, got); err != nil || string(got) != e[0] {
				return
			}
			_, _ = io.WriteString(client, e[1])
		}
		if server, err := net.Dial("tcp", target); err == nil {
			defer server.Close()
			go func() { _, _ = io.Copy(client, server) }()
			_, _ = io.Copy(server, client)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestASOCKSProxyResolvesTheServersName(t *testing.T) {
	t.Parallel()
	const name = "db0.invalid"
	uri := "mongodb://" + name + "/?proxyHost=127.0.0.1&proxyUsername=u&proxyPort=" + startSOCKS(t, name, standalone(t).Address)
	c := startProxy(t, proxyOptions{uri: uri + "&proxyPassword=p"}).dial()
	c.ok(insertOf(doc())...)
	equal(t, "documents", c.count(), 1)
	output, _ := runCheck(t, "--upstream", uri+"&proxyPassword="+passwordMarker)
	mentions(t, output, "socks connect")
	equal(t, "the password is shown", strings.Contains(output, passwordMarker), false)
}
