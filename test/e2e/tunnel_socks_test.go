package e2e

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// hangsUp stands for the reply of a tunnel that closes the connection instead.
const hangsUp = 0

// bastion is a SOCKS5 tunnel to the given servers, which it also knows as db.invalid with their ports.
type bastion struct {
	servers []*mongotest.Server
	refusal byte // its reply when a server is dead
}

func (b bastion) start(t *testing.T, host string) (address string) {
	listener, err := net.Listen("tcp", host+":0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go b.serve(client)
		}
	}()
	return listener.Addr().String()
}

func (b bastion) serve(client net.Conn) {
	defer client.Close()
	read := func(n int) []byte {
		p := make([]byte, n)
		_, _ = io.ReadFull(client, p)
		return p
	}
	read(3)
	_, _ = client.Write([]byte{5, 0})
	if request := read(5); request[3] == 3 {
		read(int(request[4]))
	} else {
		read(3)
	}
	target := "127.0.0.1:" + strconv.Itoa(int(binary.BigEndian.Uint16(read(2))))
	if !slices.ContainsFunc(b.servers, func(s *mongotest.Server) bool { return s.Address == target }) {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		if b.refusal != hangsUp {
			_, _ = client.Write([]byte{5, b.refusal, 0, 1, 0, 0, 0, 0, 0, 0})
		}
		return
	}
	_, _ = client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func throughSOCKS(address string) (query string) {
	return "&proxyHost=" + strings.Replace(address, ":", "&proxyPort=", 1)
}

// awaitFailedChecks waits until the latest check of so many members has failed with the text.
func (a *app) awaitFailedChecks(members int, text string) {
	a.t.Helper()
	awaitCount(a.t, "members that fail with "+text, members, func() int {
		return len(slices.DeleteFunc(a.cluster().Members, func(m status.Member) bool { return !strings.Contains(m.Error, text) }))
	})
}

func tunnelsShowADeadMember(t *testing.T, set failoverSet) {
	options := map[string]proxyOptions{
		"forwarders": {uri: startTunnels(t, set).uri(), env: []string{"MONGOROUTE_LEARN_ADDRESSES=true"}},
	}
	for name, reply := range map[string]byte{"network unreachable": 3, "host unreachable": 4, "refused": 5, "a hang-up": hangsUp} {
		options[name] = proxyOptions{uri: set.URI(), query: throughSOCKS(bastion{set.Members(), reply}.start(t, "127.0.0.1"))}
	}
	apps, cursors := map[string]*app{}, map[string]int64{}
	for name, o := range options {
		o.query, o.admin = o.query+longTimeouts, true
		apps[name] = startProxy(t, o)
		c := apps[name].dial()
		c.ok(failoverMajority(insertOf(numbered(2)...))...)
		cursors[name] = c.openCursor()
	}
	set.settle(t)
	defer set.kill(t)()
	for name, a := range apps {
		c := a.dial()
		c.ok(failoverIncrement(0)...)
		reply := c.run(getMoreOf(cursors[name])...)
		equal(t, name+": the code", number(t, reply, "code"), 6)
		equal(t, name+": it has waited in vain", strings.Contains(text(reply, "errmsg"), "in time"), false)
	}
}

func tunnelsThatAreDownShowNothing(t *testing.T, set failoverSet) {
	tunnel, err := mongotest.StartRelay(t.Context(), bastion{set.Members(), 5}.start(t, "127.0.0.1"))
	must(t, err)
	t.Cleanup(func() { _ = tunnel.Close() })
	a := startProxy(t, proxyOptions{uri: set.URI(), query: throughSOCKS(tunnel.Address) + "&serverSelectionTimeoutMS=500", admin: true})
	c := a.dial()
	await(t, "a primary", func() bool { return secureOK(c.run("find", coll)) })
	c.ok(insertOf(numbered(2)...)...)
	cursor := c.openCursor()
	must(t, tunnel.Close())
	a.awaitFailedChecks(3, "refused")
	mentions(t, text(c.run(getMoreOf(cursor)...), "errmsg"), "in time")
}

func tunnelsThatAllHangUpShowNothing(t *testing.T, set failoverSet) {
	working := bastion{set.Members(), 5}.start(t, "127.0.0.1")
	tunnel := mongotest.Use(t, mongotest.StartRelay, working)
	a := startProxy(t, proxyOptions{uri: set.URI(), query: throughSOCKS(tunnel.Address) + "&serverSelectionTimeoutMS=500", admin: true})
	c := a.dial()
	await(t, "a primary", func() bool { return secureOK(c.run("find", coll)) })
	c.ok(insertOf(numbered(2)...)...)
	cursor := c.openCursor()
	tunnel.Redirect(bastion{}.start(t, "127.0.0.1"))
	tunnel.Cut()
	a.awaitFailedChecks(3, "socks connect")
	mentions(t, text(c.run(getMoreOf(cursor)...), "errmsg"), "in time")
	tunnel.Redirect(working)
	await(t, "a primary", func() bool { return secureOK(c.run("find", coll)) })
	c.nextIs(cursor, 0)
}
