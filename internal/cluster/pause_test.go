package cluster

import (
	"testing"
	"time"
)

func TestAPauseWaitsForEachLoopsRequestsAndForOpenTransactions(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*rig)
		err     string
	}{
		"an idle cursor is no work":  {func(r *rig) { r.openCursor("a:1") }, ""},
		"requests run on both loops": {func(r *rig) { r.routers[0].running, r.routers[1].running = 1, 2 }, "3 requests running and 0 transactions open"},
		"a transaction is open":      {func(r *rig) { r.beginTransaction(1) }, "0 requests running and 1 transaction open"},
		"it has been committed":      {func(r *rig) { r.beginTransaction(1); r.inTransaction(1, "commitTransaction") }, ""},
		"an election has ended it":   {func(r *rig) { r.beginTransaction(1); r.discover(secondary("a:1"), primary("b:1", 2)) }, ""},
		"the last request ends": {func(r *rig) {
			r.routers[1].running = 1
			r.Instance.Loops[1].After(time.Second/2, func() { r.routers[1].running = 0 })
		}, ""},
		"someone resumes meanwhile": {func(r *rig) {
			r.routers[1].running = 1
			time.AfterFunc(time.Second/2, func() { r.SetPaused(false) })
		}, "resumed meanwhile"},
		"a loop that is stuck cannot be counted": {func(r *rig) {
			r.onLoop(1, func() { <-r.Ctx.Done() })
			r.pass(StuckAfter)
		}, "loop 1 has had no turn"},
	} {
		scenario(t, name, setURI, func(r *rig) {
			r.SetPaused(true)
			test.prepare(r)
			wantError(r.T, r.AwaitQuiet(r.briefly()), test.err)
		})
	}
}
