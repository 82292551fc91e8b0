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
	"skip-digest":    {"replay/rerun.go", "digestOf(reply) != s.reply {", "digestOf(reply) != s.reply && false {", "changed-reply", lost},
	"drop-statement": {"replay/rerun.go", "r := &Rerun{", "record.Statements = record.Statements[:max(len(record.Statements)-1, 0)]\nr := &Rerun{", "second-election", lost},
	"commit-twice":   {"replay/write.go", "w.Repeated = result.Majority\n", "if result.Majority {\nw.Again = true\nreturn script.Step{}\n}\n", "commit-error", repeated},
	"read-stale":     {"forward/fresh.go", "f.want, f.asked = want, true", "_, f.asked = want, true", "lag", stale},
	"skip-snapshot":  {"replay/rerun.go", "edits.Snapshot = r.record.Snapshot.At", "", "lost-lock", unisolated},
	// A merged read gets the document of the last in its batch.
	"wrong-answer": {"forward/batch.go", "found.Answer(&r.merge.part)", "found.Answer(&b.requests.Back().Value.merge.part)", "lag", misdirected},
	// An instance goes on with another's transaction as if that had been released.
	"skip-release": {"cluster/peers.go", "members := group.Members()\n", "members := group.Members()\nif n := work.Transaction; n != nil {\n" +
		"c.hear(&session.News{Transactions: []session.TransactionNews{{Owner: work.Owner, Number: *n, Released: true}}})\nreturn answer\n}\n", "split", lost},
	// The batches race with no fault, so these two have the mildest.
	"commit-batch":  {"replay/write.go", "statements > 1 && changes != statements:", "statements < 0:", "reload", unisolated},
	"wrap-batch":    {"protocol/command/replay.go", "r.write.statements == 1 || r.namesEachDocument()", "true", "reload", unisolated},
	"resume-behind": {"replay/cursor.go", "q.seen = max(q.seen, reply.OperationTime)", "", "lag-and-kill", lost},
}

func plantNames() string { return strings.Join(slices.Sorted(maps.Keys(plants)), ", ") }

// apply returns the path of the plant's file, and its source with the fault.
func (p plant) apply(root string) (path, faulty string, err error) {
	path = filepath.Join(root, "internal", p.file)
	source, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	if n := strings.Count(string(source), p.old); n != 1 {
		return "", "", fmt.Errorf("%s has %q %d times, not once: plant the fault elsewhere", p.file, p.old, n)
	}
	return path, strings.Replace(string(source), p.old, p.new, 1), nil
}

// build makes the faulty proxy in dir, and leaves the source as it is.
func (p plant) build(ctx context.Context, dir string) (string, error) {
	root, err := mongotest.Root()
	if err != nil {
		return "", err
	}
	original, faulty, err := p.apply(root)
	if err != nil {
		return "", err
	}
	planted, overlay, binary := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mongoroute")
	replacement, err := json.Marshal(map[string]any{"Replace": map[string]string{original: planted}})
	if err := errors.Join(err, os.WriteFile(planted, []byte(faulty), 0o600), os.WriteFile(overlay, replacement, 0o600)); err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary, "./cmd/mongoroute")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the planted proxy: %w\n%s", err, output)
	}
	return binary, nil
}
