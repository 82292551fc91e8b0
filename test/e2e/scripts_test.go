package e2e

import (
	"context"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestCurrentDriversOfOtherLanguagesWork(t *testing.T) {
	t.Parallel()
	for name, language := range map[string]struct {
		install func(context.Context) (mongotest.Interpreter, error)
		script  string
		spread  []string // the script's collections
	}{
		"PyMongo": {mongotest.PyMongo, "testdata/python/current.py", []string{"test_crud", "test_bulk_write", "test_cursor", "test_exhaust_cursor", "test_change_stream", "test_transactions"}},
		"Node.js": {mongotest.NodeDriver, "testdata/node/current.js", []string{"crud", "bulk write", "cursor", "change stream", "transactions"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			interpreter, err := language.install(t.Context())
			must(t, err)
			a := startProxy(t, proxyOptions{uri: anyCluster(t)}).spread(language.spread...)
			args := []string{a.proxy.URI(), a.db}
			if a.sharded == nil {
				args = append(args, member(t, east).Address, member(t, west).Address)
			}
			must(t, interpreter.Run(bounded(t), language.script, args...))
		})
	}
}
