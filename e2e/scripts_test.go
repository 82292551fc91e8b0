package e2e

import (
	"context"
	"testing"

	"github.com/mongoroute/mongoroute/internal/mongotest"
)

func TestCurrentDriversOfOtherLanguagesWork(t *testing.T) {
	t.Parallel()
	for name, language := range map[string]struct {
		install func(context.Context) (mongotest.Interpreter, error)
		script  string
	}{
		"PyMongo": {mongotest.PyMongo, "testdata/python/current.py"},
		"Node.js": {mongotest.NodeDriver, "testdata/node/current.js"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needsServer(t, 5, 0)
			interpreter, err := language.install(t.Context())
			must(t, err)
			a := behind(t, replicaSet(t).URI())
			ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
			defer cancel()
			must(t, interpreter.Run(ctx, language.script, a.proxy.URI(), a.db, member(t, east).Address, member(t, west).Address))
		})
	}
}
