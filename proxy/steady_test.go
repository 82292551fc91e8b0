//go:build !race

// The race detector makes sync.Pool drop what it is given, so this file runs without it.

package proxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/opmsg"
)

func must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func readInto(conn net.Conn, space []byte) ([]byte, error) {
	if _, err := io.ReadFull(conn, space[:4]); err != nil {
		return nil, err
	}
	message := space[:binary.LittleEndian.Uint32(space)]
	_, err := io.ReadFull(conn, message[4:])
	return message, err
}

// respond poses as a primary without allocating, which no real server's client could be measured beside.
func respond(conn net.Conn) {
	defer conn.Close()
	self := conn.LocalAddr().String()
	replies := map[string][]byte{
		"isMaster":  opmsg.AppendMsg(nil, 0, 0, 0, doc("ok", 1, "ismaster", true, "setName", "rs", "hosts", array(self), "maxWireVersion", 25, "logicalSessionTimeoutMinutes", 30)),
		"find":      opmsg.AppendMsg(nil, 0, 0, 0, doc("cursor", doc("id", 0), "served", true, "ok", 1)),
		"getMore":   opmsg.AppendMsg(nil, 0, 0, 0, doc("cursor", doc("id", 7), "served", true, "ok", 1)),
		"txnNumber": opmsg.AppendMsg(nil, 0, 0, 0, doc("n", 1, "served", true, "ok", 1)),
	}
	words := map[string][]byte{}
	for word := range replies {
		words[word] = []byte(word)
	}
	space := make([]byte, 4096)
	for message, err := readInto(conn, space); err == nil; message, err = readInto(conn, space) {
		for word, reply := range replies {
			if bytes.Contains(message, words[word]) {
				copy(reply[8:12], message[4:8])
				_, _ = conn.Write(reply)
			}
		}
	}
}

func TestSteadyForwardingAllocatesNothing(t *testing.T) {
	server := must[net.Listener](t)(net.Listen("tcp", "127.0.0.1:0"))
	defer server.Close()
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go respond(conn)
		}
	}()
	cfg, err := ParseConfig([]byte(`{clusters: [{name: c, uri: "mongodb://` + server.Addr().String() + `"}], listeners: [{address: "127.0.0.1:0"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	p := must[*Proxy](t)(Start(cfg, zap.NewNop()))
	defer p.Shutdown(context.Background()) //nolint:errcheck // nothing is running by then
	conn := must[net.Conn](t)(net.Dial("tcp", p.Addresses()[0]))
	defer conn.Close()

	session, space := doc("id", make([]byte, 16)), make([]byte, 4096)
	for name, body := range map[string][]byte{
		"find":                        doc("find", "c", "filter", doc("_id", 1), "lsid", session, "$db", "d"),
		"find with a read preference": doc("find", "c", "$readPreference", doc("mode", "nearest"), "$db", "d"),
		"getMore":                     doc("getMore", 7, "collection", "c", "$db", "d"),
		"insert that gets a number":   doc("insert", "c", "documents", array(doc()), "lsid", session, "$db", "d"),
	} {
		request := opmsg.AppendMsg(nil, 1, 0, 0, body)
		allocations := testing.AllocsPerRun(2000, func() {
			_, _ = conn.Write(request)
			if reply, err := readInto(conn, space); err != nil || !bytes.Contains(reply, []byte("served")) {
				t.Fatalf("%s: got %q, %v", name, reply, err)
			}
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations a request", name, allocations)
		}
	}
}
