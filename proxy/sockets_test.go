package proxy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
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

// doc builds a document from keys and values in turn.
func doc(pairs ...any) bson.Raw {
	var d bson.D
	for i := 0; i < len(pairs); i += 2 {
		d = append(d, bson.E{Key: pairs[i].(string), Value: pairs[i+1]})
	}
	raw, err := bson.Marshal(d)
	if err != nil {
		panic(err)
	}
	return raw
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
		"isMaster":       opmsg.AppendMsg(nil, 0, 0, 0, doc("ok", 1, "ismaster", true, "setName", "rs", "hosts", bson.A{self}, "maxWireVersion", 25, "logicalSessionTimeoutMinutes", 30)),
		"getCmdLineOpts": opmsg.AppendMsg(nil, 0, 0, 0, doc("ok", 1)),
		"find":           opmsg.AppendMsg(nil, 0, 0, 0, doc("cursor", doc("id", 0), "served", true, "ok", 1)),
		"getMore":        opmsg.AppendMsg(nil, 0, 0, 0, doc("cursor", doc("id", int64(7)), "served", true, "ok", 1)),
		"txnNumber":      opmsg.AppendMsg(nil, 0, 0, 0, doc("n", 1, "served", true, "ok", 1)),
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

func startResponder(t *testing.T) net.Addr {
	server := must[net.Listener](t)(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go respond(conn)
		}
	}()
	return server.Addr()
}

// startWithResponder starts a proxy with the cluster "c", whose one server is respond.
func startWithResponder(t *testing.T, uriOptions string, clusterKeys ...string) *Proxy {
	cfg := must[Config](t)(ParseConfig(fmt.Appendf(nil,
		`{loops: 1, clusters: [{name: c, uri: "mongodb://%v/?%s", %s}], listeners: [{address: "127.0.0.1:0"}]}`, startResponder(t), uriOptions, strings.Join(clusterKeys, ", "))))
	p := must[*Proxy](t)(Start(cfg, zap.NewNop()))
	t.Cleanup(p.stop)
	return p
}

func dialProxy(t *testing.T, p *Proxy) net.Conn {
	conn := must[net.Conn](t)(net.Dial("tcp", p.Addresses()[0]))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
