package main

import (
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/metrics"
	"github.com/mongoroute/mongoroute/internal/ops/status"
)

const module = "github.com/mongoroute/mongoroute/"

func TestWhatUsersDependOnIsKept(t *testing.T) {
	const path = "testdata/surface.txt"
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	var s surface
	s.addPackages(t, "opmsg", "sdam", "selector", "proxy")
	s.addCommand(newRootCommand())
	s.addEach("key", config.Keys())
	s.addEach("route", admin.Routes())
	s.addEach("metric", metricSeries())
	for _, line := range promised {
		keeps := func(now string) bool { return now == line || strings.HasPrefix(now, line+"|") } // a key may gain choices
		if !slices.ContainsFunc(s.lines, keeps) {
			t.Errorf("users depend on this, and it is gone or changed: %s", line)
		}
	}
	for _, line := range s.lines {
		if !slices.Contains(promised, line) {
			t.Errorf("to keep this for good, add it to %s: %s", path, line)
		}
	}
}

type surface struct {
	lines []string
	seen  []*types.TypeName
}

func (s *surface) add(format string, args ...any) {
	s.lines = append(s.lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (s *surface) addEach(kind string, names []string) {
	for _, name := range names {
		s.add("%s %s", kind, name)
	}
}

func (s *surface) addCommand(cmd *cobra.Command) {
	s.add("command %s", cmd.CommandPath())
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		s.add("flag %s --%s %s %s", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue)
	})
	for _, sub := range cmd.Commands() {
		s.addCommand(sub)
	}
}

// metricSeries scrapes a snapshot that has one of everything.
func metricSeries() []string {
	c := status.Cluster{Members: []status.Member{{LagSeconds: new(0.0)}}, Failovers: []status.Failover{{To: "a"}}}
	new(status.Counters).Fill(&c)
	c.Requests = []status.Requests{{Outcomes: map[string]uint64{"": 1}, Latency: map[string]status.Histogram{"": {}}}}
	c.Replays, c.Unprotected = make([]status.Count, 1), make([]status.Count, 1)
	c.Rules, c.ByApplication, c.ByUser = make([]status.Rule, 1), make([]status.Total, 1), make([]status.Total, 1)
	reply := httptest.NewRecorder()
	c.Comparison, c.Legacy = new(status.Comparison), map[string]uint64{"OP_QUERY": 0}
	metrics.Handler(func() *status.Snapshot {
		return &status.Snapshot{Clusters: []status.Cluster{c}, Peers: make([]status.Peer, 1), Certificates: []status.Certificate{{Listener: "(none)"}}}
	}, nil).
		ServeHTTP(reply, httptest.NewRequest("GET", "/metrics", nil))
	return regexp.MustCompile(`(?m)^mongoroute_\S+`).FindAllString(strings.NewReplacer(`=""`, "", `="(none)"`, "").Replace(reply.Body.String()), -1)
}

func (s *surface) addPackages(t *testing.T, names ...string) {
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.Export}}", path)
		list.Env = append(list.Environ(), "CGO_ENABLED=0") // as a release is built
		file, err := list.Output()
		if err != nil {
			return nil, err
		}
		return os.Open(string(bytes.TrimSpace(file)))
	})
	for _, name := range names {
		pkg, err := compiled.Import(module + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range slices.DeleteFunc(pkg.Scope().Names(), func(id string) bool { return !token.IsExported(id) }) {
			switch object := pkg.Scope().Lookup(id).(type) {
			case *types.Const:
				s.add("go %s.%s const %s = %s", name, id, s.describe(object.Type()), object.Val())
			case *types.TypeName:
				if described := s.describe(object.Type()); object.IsAlias() {
					s.add("go %s.%s = %s", name, id, described)
				}
			default:
				s.add("go %s.%s %s", name, id, s.describe(object.Type()))
			}
		}
	}
}

// describe leaves out parameters' names, and adds each of this module's types
// that it meets: users can reach an internal one's fields all the same.
func (s *surface) describe(typ types.Type) string {
	switch typ := types.Unalias(typ).(type) {
	case *types.Pointer:
		return "*" + s.describe(typ.Elem())
	case *types.Slice:
		return "[]" + s.describe(typ.Elem())
	case *types.Map:
		return "map[" + s.describe(typ.Key()) + "]" + s.describe(typ.Elem())
	case *types.Signature:
		return strings.TrimSuffix("func"+s.tuple(typ.Params(), typ.Variadic())+" "+s.tuple(typ.Results(), false), " ()")
	case *types.Named:
		if id := typ.Obj(); id.Pkg() != nil && strings.HasPrefix(id.Pkg().Path(), module) && !slices.Contains(s.seen, id) {
			s.seen = append(s.seen, id)
			s.addType(typ)
		}
	}
	return types.TypeString(types.Unalias(typ), (*types.Package).Name)
}

func (s *surface) tuple(values *types.Tuple, variadic bool) string {
	var parts []string
	for v := range values.Variables() {
		parts = append(parts, s.describe(v.Type()))
	}
	if variadic {
		parts[len(parts)-1] += "..."
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

func (s *surface) addType(typ *types.Named) {
	name := s.describe(typ)
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		s.add("go %s struct", name)
		for i := range fields.NumFields() {
			if f := fields.Field(i); f.Exported() {
				s.add("go %s.%s %s %s", name, f.Name(), s.describe(f.Type()), fields.Tag(i))
			}
		}
	} else {
		s.add("go %s %s", name, s.describe(typ.Underlying()))
	}
	for method := range typ.Methods() {
		if method.Exported() {
			s.add("go (%s).%s %s", s.describe(method.Signature().Recv().Type()), method.Name(), s.describe(method.Type()))
		}
	}
}
