package transport

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

var withCheckedGnet = builtWith(debug.Module{Path: gnetModule, Version: checkedGnet})

// All tests of this package wait as a release does.
func init() { setBuildInfo(withCheckedGnet) }

func builtWith(m debug.Module) *debug.BuildInfo { return &debug.BuildInfo{Deps: []*debug.Module{&m}} }

func setBuildInfo(info *debug.BuildInfo) {
	readBuildInfo = func() (*debug.BuildInfo, bool) { return info, info != nil }
}

func rigWithProcessors(t *testing.T, n int) (*rig, *observer.ObservedLogs) {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	core, logs := observer.New(zap.InfoLevel)
	return newLoggingRig(t, zap.New(core)), logs
}

// awaitLoopIn gives the loops work until both then wait in an epoll_wait that this function has called.
func (r *rig) awaitLoopIn(function string) {
	r.Helper()
	for deadline, stacks := time.Now().Add(20*time.Second), make([]byte, 1<<20); time.Now().Before(deadline); {
		r.on(0, func() {})
		r.on(1, func() {})
		time.Sleep(time.Millisecond)
		waiting := 0
		for _, callers := range bytes.Split(stacks[:runtime.Stack(stacks, true)], []byte("unix.EpollWait("))[1:] {
			if bytes.Contains(bytes.SplitN(callers, []byte("\n"), 4)[2], []byte(function)) {
				waiting++
			}
		}
		if waiting == len(r.engine.loops) {
			return
		}
	}
	r.Fatalf("the loops do not wait in %s", function)
}

func TestGoModHasTheGnetThatWasChecked(t *testing.T) {
	listed, err := exec.Command("go", "list", "-m", "-json", gnetModule).Output()
	if err != nil {
		t.Fatal(err)
	}
	var module debug.Module
	err = json.Unmarshal(listed, &module)
	if err != nil || module.Version != checkedGnet || module.Replace != nil {
		t.Errorf("check idleWait against this gnet, and then change checkedGnet from %s (%v):\n%s", checkedGnet, err, listed)
	}
}

func TestAnIdleLoopWaitsBeforeGnetYields(t *testing.T) {
	r, logs := rigWithProcessors(t, 3)
	r.awaitLoopIn("endTurn")
	if logs.Len() != 0 {
		t.Errorf("it logged %v", logs.All())
	}
}

func TestLoopsThatLeaveWaitingToGnetSayWhyOnce(t *testing.T) {
	defer setBuildInfo(withCheckedGnet)
	for reason, c := range map[string]struct {
		info       *debug.BuildInfo
		processors int
	}{
		"no processor":         {withCheckedGnet, 2},
		"no build information": {nil, 3},
		"does not list gnet":   {builtWith(debug.Module{Path: "example.com/other", Version: checkedGnet}), 3},
		"gnet is v2.0.0":       {builtWith(debug.Module{Path: gnetModule, Version: "v2.0.0"}), 3},
		"replaced":             {builtWith(debug.Module{Path: gnetModule, Version: checkedGnet, Replace: &debug.Module{Path: "../gnet"}}), 3},
	} {
		t.Run(reason, func(t *testing.T) {
			setBuildInfo(c.info)
			r, logs := rigWithProcessors(t, c.processors)
			r.awaitLoopIn("Polling")
			lines := logs.All()
			if len(lines) != 1 || !strings.Contains(lines[0].ContextMap()["reason"].(string), reason) {
				t.Errorf("it logged %v", lines)
			}
		})
	}
}

func TestAnIdleLoopTakesNewSockets(t *testing.T) {
	r, _ := rigWithProcessors(t, 3)
	r.awaitLoopIn("endTurn")
	peer, _ := r.connect()
	sent := messages(20)
	_, err := peer.Write(sent)
	r.must(err)
	r.expect(peer, sent)
}

func TestASocketIsEnrolledWhenItsSignalComesInOneBatchWithTheLastTraffic(t *testing.T) {
	r, _ := rigWithProcessors(t, 3)
	l := r.engine.loops[0]
	first, _ := r.connect()
	_, ours := r.pair()
	enrolled := make(chan error)
	r.on(0, func() {
		go func() {
			enrolled <- l.Enroll(Socket{Conn: ours}, func(c Conn) Handler {
				return &echo{conn: c, ended: make(chan error, 1), closed: make(chan struct{})}
			})
		}()
		for atomic.LoadInt32(l.idle.signalled) == 0 {
			runtime.Gosched()
		}
		_, _ = first.Write(messages(20))
		l.idle.turnsLeft = 2 // this one, and that message's
	})
	select {
	case err := <-enrolled:
		r.must(err)
	case <-time.After(20 * time.Second):
		t.Error("the loop waited with a task of gnet's still to run")
	}
}
