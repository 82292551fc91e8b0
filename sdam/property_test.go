package sdam

import (
	"bytes"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

// checkDescription holds what must be true of every snapshot.
func checkDescription(t fataler, d *Description) {
	t.Helper()
	primaries := 0
	for i, s := range d.Servers {
		if s.Type == RSPrimary {
			primaries++
		}
		inSet := d.Type == ReplicaSetNoPrimary || d.Type == ReplicaSetWithPrimary
		for rule, broken := range map[string]bool{
			"servers are sorted and distinct":        i > 0 && d.Servers[i-1].Address >= s.Address,
			"a known server has a ready pool":        s.Type.Known() && !s.Pool.Ready,
			"a known server has no error":            s.Type.Known() && s.Err != nil,
			"no future generation is interrupted":    s.Pool.InterruptBelow > s.Pool.Generation,
			"a sharded topology has only mongos":     d.Type == Sharded && s.Type.DataBearing() && s.Type != Mongos,
			"a replica set has only its own":         inSet && s.Type.DataBearing() && s.SetName != d.SetName,
			"an unknown topology has nothing to use": d.Type == TopologyUnknown && s.Type.DataBearing(),
		} {
			if broken {
				t.Fatalf("%v breaks the rule that %s", d, rule)
			}
		}
	}
	if primaries > 1 || d.Type != Single && (primaries == 1) != (d.Type == ReplicaSetWithPrimary) {
		t.Fatalf("%v has %d primaries", d, primaries)
	}
}

var anyAddress = rapid.SampledFrom([]string{a, b, c, "d:1"})

func drawHello(t *rapid.T, address string, wireVersion int) bson.M {
	hosts := append(rapid.SliceOfN(anyAddress, 1, 5).Draw(t, "hosts"), address)
	hello := secondaryOf(hosts...)
	switch kind := rapid.IntRange(0, 19).Draw(t, "kind"); {
	case kind < 10:
		hello = primaryOf(rapid.ByteRange(1, 4).Draw(t, "election"), hosts...)
		hello["setVersion"] = rapid.IntRange(1, 3).Draw(t, "setVersion")
	case kind < 15:
		hello["primary"] = anyAddress.Draw(t, "primary")
	case kind == 15:
		hello["me"] = anyAddress.Draw(t, "me")
	case kind == 16:
		hello["setName"] = "other"
	default:
		hello = []bson.M{{"isreplicaset": true}, mongos(), {}}[kind-17]
	}
	hello["maxWireVersion"] = wireVersion
	hello["topologyVersion"] = bson.M{"processId": fakeProcess, "counter": rapid.IntRange(0, 3).Draw(t, "counter")}
	return hello
}

func drawInput(t *rapid.T, m *Machine, wireVersion int) Effects {
	address := anyAddress.Draw(t, "address")
	generation := rapid.Uint64Range(0, 5).Draw(t, "generation")
	cause := rapid.SampledFrom([]error{io.EOF, os.ErrDeadlineExceeded}).Draw(t, "cause")
	switch rapid.IntRange(0, 11).Draw(t, "input") {
	case 7:
		return m.ReportHandshake(generation, ParseHello(address, helloReply(drawHello(t, address, wireVersion))))
	case 8:
		return m.ReportCheck(Server{Address: address, Err: cause})
	case 9:
		return m.ReportError(AppError{Address: address, Generation: generation, Phase: Phase(rapid.IntRange(0, 2).Draw(t, "phase")), Err: cause})
	case 10:
		code := rapid.SampledFrom([]int{10107, 91, 11000}).Draw(t, "code")
		return m.ReportError(AppError{Address: address, Generation: generation, Phase: Established, Reply: helloReply(bson.M{"ok": 0, "code": code})})
	case 11:
		return m.Interrupt(address, cause)
	}
	return m.hear(address, drawHello(t, address, wireVersion))
}

// history remembers what no later snapshot may go back on.
type history struct {
	wireVersion int
	newestClaim []byte
	generations map[string]uint64
}

func (h *history) check(t fataler, before, d *Description) {
	if primary, ok := d.Primary(); ok {
		claim := []byte{primary.ElectionID[11], byte(*primary.SetVersion)}
		if h.wireVersion < 17 {
			slices.Reverse(claim)
		}
		if bytes.Compare(claim, h.newestClaim) < 0 {
			t.Fatalf("%v has a primary with the claim %v, after one with %v", d, claim, h.newestClaim)
		}
		h.newestClaim = claim
	}
	for _, s := range d.Servers {
		old, stayed := before.Server(s.Address)
		last, seen := h.generations[s.Address]
		if seen && (s.Pool.Generation < last || !stayed && s.Pool.Generation == last) {
			t.Fatalf("%s has the generation %d, after %d", s.Address, s.Pool.Generation, last)
		}
		if stayed && s.TopologyVersion != nil && old.TopologyVersion != nil && s.TopologyVersion.Counter < old.TopologyVersion.Counter {
			t.Fatalf("%s went back to an older topologyVersion", s.Address)
		}
		h.generations[s.Address] = s.Pool.Generation
	}
}

func TestNoOrderOfRepliesAndErrorsBreaksAnInvariant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, err := NewMachine(Config{Seeds: []string{a, b, c}, ReplicaSet: rapid.SampledFrom([]string{"rs", ""}).Draw(t, "set")})
		must(t, err)
		h := history{wireVersion: rapid.SampledFrom([]int{21, 13}).Draw(t, "wire"), generations: map[string]uint64{}}
		events := m.Open().Events
		for range 100 {
			before := m.Description()
			copied := *before
			copied.Servers = slices.Clone(before.Servers)
			events = append(events, drawInput(t, m, h.wireVersion).Events...)
			if !reflect.DeepEqual(*before, copied) {
				t.Fatalf("the snapshot %v was changed to %v", &copied, before)
			}
			checkDescription(t, m.Description())
			h.check(t, before, m.Description())
		}
		checkEventOrder(t, append(events, m.Close().Events...))
	})
}
