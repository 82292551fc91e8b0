package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// plant is a fault in the proxy's source, which the checks must notice.
type plant struct {
	file, old, new string
	faults         string // that bring it out
	shows          violationKind
}

var plants = map[string]plant{
	// The proxy believes that a write has its number, and sends it again without one.
	"send-twice":     {"forward/number.go", "edits.Number = n.number\n", "", "lose-replies", repeated},
	"skip-digest":    {"replay/rerun.go", "digestOf(reply) != s.reply {", "digestOf(reply) != s.reply && false {", "changed-read", lost},
	"drop-statement": {"replay/rerun.go", "statements: statements,", "statements: statements[:max(len(statements)-1, 0)],", "second-election", lost},
	"commit-twice":   {"replay/write.go", "\tcase reply.OK:\n", "\tcase result.Majority:\nw.Again = true\nreturn script.Step{}\ncase reply.OK:\n", "commit-error", repeated},
	"read-stale":     {"forward/fresh.go", "f.want, f.guarded = memory.Written.Get(), true", "", "lag", stale},
}

func plantNames() string { return strings.Join(slices.Sorted(maps.Keys(plants)), ", ") }

// build makes the faulty proxy in dir, and leaves the source as it is.
func (p plant) build(ctx context.Context, dir string) (string, error) {
	root, err := mongotest.Root()
	if err != nil {
		return "", err
	}
	original := filepath.Join(root, "internal", p.file)
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	before, after, found := strings.Cut(string(source), p.old)
	if !found {
		return "", fmt.Errorf("%s no longer has %q: plant the fault elsewhere", p.file, p.old)
	}
	planted, overlay, binary := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mongoroute")
	replacement, err := json.Marshal(map[string]any{"Replace": map[string]string{original: planted}})
	if err := errors.Join(err, os.WriteFile(planted, []byte(before+p.new+after), 0o600), os.WriteFile(overlay, replacement, 0o600)); err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary, "./cmd/mongoroute")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the planted proxy: %w\n%s", err, output)
	}
	return binary, nil
}
