package main

import (
	"bytes"
	"context"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// interrupter presses Ctrl-C as soon as the demo prints a certain text.
type interrupter struct {
	bytes.Buffer
	at        string
	interrupt func()
}

func (r *interrupter) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(r.at)) {
		r.interrupt()
	}
	return r.Buffer.Write(line)
}

func TestTheDemoShowsRequestsOnEachMemberAndCleansUpOnCtrlC(t *testing.T) {
	port, err := mongotest.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	defer port.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out := interrupter{at: "Ctrl-C", interrupt: interrupt}
	if err := run(ctx, settings{listen: port.Address}, narrator{&out}); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	for _, want := range []string{
		`insert +-> \S+  zone a, primary`,
		`find, primary +-> \S+  zone a, primary`,
		`find, secondary +-> \S+  zone [bc], secondary`,
		`zone b +-> \S+  zone b, secondary`,
		`zone c +-> \S+  zone c, secondary`,
		`direct +[1-9]\d* +\d+ +\d+ +\d+ +\S+s`,
		`mongoroute +[1-9]\d* +0 +0 +0 +\S+s`,
		`with readYourWrites +0 stale reads`,
		`without readYourWrites +[1-9]\d* stale reads`,
		`through mongoroute +[1-9]\d* reads a second`,
		`direct +transaction: failed.*\n +cursor: +failed`,
		`mongoroute +transaction: committed\n +cursor: +read all 100 documents`,
		`mongosh mongodb://` + regexp.QuoteMeta(port.Address),
		`removed their data`,
	} {
		if !regexp.MustCompile(want).Match(out.Bytes()) {
			t.Errorf("no line matches %s in:\n%s", want, &out)
		}
	}
	if !isFree(port.Address) {
		t.Error("the proxy still listens")
	}
}

func TestTheDemoMovesOffATakenPortAndCleansUpInTheMiddleOfTheShow(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out := interrupter{at: "zone a, primary", interrupt: interrupt}
	err = run(ctx, settings{listen: taken.Addr().String()}, narrator{&out})
	shown := regexp.MustCompile(`(?s)is taken.*zone a, primary.*removed their data`).Match(out.Bytes())
	if err != nil || !shown || strings.Contains(out.String(), "mongoroute on "+taken.Addr().String()) {
		t.Errorf("got %v, after:\n%s", err, &out)
	}
}
